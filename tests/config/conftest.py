import textwrap

import pytest
import yaml

from gateway.config.loading import ConfigError, load_config

WORKING = {
    "backends": {"gpu": {"type": "vllm", "url": "http://gpu:8000"}},
    "models": {"llama": {"targets": ["gpu"]}},
}


@pytest.fixture
def load(tmp_path):
    """Loads YAML text. Sections that it lacks are appended from a working file."""

    def run(text, **flags):
        text = textwrap.dedent(text).strip() + "\n"
        rest = {name: section for name, section in WORKING.items() if f"\n{name}:" not in f"\n{text}"}
        path = tmp_path / "gateway.yaml"
        path.write_text(text + (yaml.safe_dump(rest) if rest else ""))
        return load_config(path, flags)

    return run


@pytest.fixture
def refusal(load, tmp_path):
    def run(text, **flags):
        with pytest.raises(ConfigError) as caught:
            load(text, **flags)
        return str(caught.value).replace(f"{tmp_path}/", "")

    return run
