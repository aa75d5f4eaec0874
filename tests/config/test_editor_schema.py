"""Every configuration that the project ships or shows loads, and fits the schema for editors."""

import re
import textwrap

import jsonschema
import pytest
import yaml

from gateway.config.loading import json_schema, load_config
from tests.docs.guide import GUIDES
from tests.support.needs import ROOT

SCHEMA = json_schema()


def examples():
    for path in sorted(ROOT.glob("config/*.yaml")):
        yield pytest.param(path.read_text(), id=path.name)
    for page in sorted([*ROOT.glob("README.md"), *ROOT.glob("docs/*.md")]):
        if page.name in GUIDES:
            continue  # Their blocks are additions to a file, and tests/docs runs them.
        blocks = re.findall(r"^ *```yaml\n(.*?)^ *```", page.read_text(), re.MULTILINE | re.DOTALL)
        for number, block in enumerate(map(textwrap.dedent, blocks)):
            if re.search(r"^models:", block, re.MULTILINE):
                yield pytest.param(block, id=f"{page.name}-{number}")


@pytest.mark.parametrize("text", list(examples()))
def test_example(text, tmp_path, monkeypatch):
    for name in re.findall(r"\$\{(\w+)\}", text):
        monkeypatch.setenv(name, "http://example.test" if name.endswith("URL") else name.lower())
    for name in re.findall(r"(?:chat_template|tokenizer|api_key_file): \./([\w./-]+)", text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("content")
    (tmp_path / "gateway.yaml").write_text(text)
    assert list(load_config(tmp_path / "gateway.yaml").models) == list(yaml.safe_load(text)["models"])
    jsonschema.validate(yaml.safe_load(text), SCHEMA)


@pytest.mark.parametrize(
    ("text", "valid"),
    [
        (
            "server: {port: '${PORT}', access_log: '${LOG:-no}', drain: 1m30s, max_body: 64MiB, grpc: null}",
            True,
        ),
        ("backends: {a: {type: '${TYPE}', api_key: 123, discover: '${D:-}', timeouts: }}", True),
        ("models: {m: {balance: '${B}', targets: [a, 1, {backend: a, weight: '2'}]}}\nkeys:", True),
        ("backends: {a: {type: vLLM, discover: DNS}}\nmodels: {m: {balance: Least_Busy}}", True),
        ("server: {prot: 1}", False),
        ("server: {port: eighty}", False),
        ("server: {drain: soon}", False),
        ("backends: {a: {type: vlm}}", False),
        ("backends: {a: {type: bedrock}}", False),
        ("models: {m: {targets: [{model: a}]}}", False),
    ],
)
def test_schema(text, valid):
    assert jsonschema.Draft202012Validator(SCHEMA).is_valid({"models": {}, **yaml.safe_load(text)}) == valid
