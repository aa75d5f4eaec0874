import re
import textwrap
from dataclasses import dataclass

import pytest
import yaml

from gateway.cli import main

_STAND_INS = {"BASE": "http://127.0.0.1:1", "URL": "http://127.0.0.1:1", "REDIS_URL": "redis://127.0.0.1:1"}


@dataclass
class Imported:
    status: int
    text: str
    report: str

    def __getitem__(self, section):
        return yaml.safe_load(self.text)[section]

    def paths(self, title="Not carried over"):
        """The settings that the report lists under a title."""
        listed = next((part for part in self.report.split("\n\n") if part.startswith(title)), "")
        return re.findall(r"^  \S+:\d+: (\S+?)(?:: |$)", listed, re.MULTILINE)


def stand_in(variable):
    return next((value for end, value in reversed(_STAND_INS.items()) if variable.endswith(end)), "7")


@pytest.fixture
def imported(tmp_path, monkeypatch, capsys):
    """Imports a path, YAML text or its equivalent. Every result must pass `gateway check --offline`."""
    monkeypatch.chdir(tmp_path)

    def run(source, status=0):
        if isinstance(source, dict):
            source = yaml.safe_dump(source, sort_keys=False, allow_unicode=True)
        if isinstance(source, str):
            source = textwrap.dedent(source).lstrip("\n").encode()
        if isinstance(source, bytes):
            (tmp_path / "config.yaml").write_bytes(source)
            source = "config.yaml"
        result = Imported(main(["import", "litellm", str(source)]), *capsys.readouterr())
        assert status in (None, result.status), result.report
        if result.status:
            assert not result.text
            return result
        (tmp_path / "gateway.yaml").write_text(result.text, encoding="utf-8")
        needed = re.search(r"^# Needs ([^.]*)", result.text, re.MULTILINE)
        with monkeypatch.context() as environment:
            for variable in re.findall(r"\w+", needed[1]) if needed else ():
                environment.setenv(variable, stand_in(variable))
            checked = main(["check", "--offline"])
        assert (checked, capsys.readouterr().err) == (0, ""), result.text
        return result

    return run
