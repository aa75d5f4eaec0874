"""How files are read, and what the import says about them."""

from pathlib import Path

import pytest

from tests.support.litellm import deployment, proxy

CLEAN = """\
model_list:
  - model_name: m
    litellm_params:
      model: openai/gpt-5
      api_key: os.environ/KEY
      rpm: 1000
"""


def test_what_is_left_out_is_listed_with_its_line_and_any_advice(imported):
    result = imported(
        CLEAN + "      api_bse: http://llm\nlitellm_settings:\n  max_budget: 5\nnovel: {a: 1}\n"
    )
    assert result.report.startswith(
        "Not carried over:\n"
        "  config.yaml:7: model_list[0].litellm_params.api_bse\n"
        "  config.yaml:9: litellm_settings.max_budget: Give a key or a team a `budget`.\n"
        "  config.yaml:10: novel\n\n"
    )


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (deployment("x", "sagemaker/x"), "no backend type for sagemaker"),
        (deployment("x", "mystery"), "names no provider"),
        (deployment("*", "*"), "No pattern covers every provider"),
        (deployment("x", "os.environ/MODEL"), "is a variable"),
        (deployment("x", "vertex_ai/meta/llama"), "only Google's models and Claude"),
        (deployment("x", "bedrock/agent/1"), "its id or its ARN"),
        (deployment("x", "gemini/x", {"mode": "image_generation"}), "does not serve its model_info.mode"),
        (deployment("x", info={"team_id": "search"}), "for one team only"),
        (deployment("x", "openai/*"), "do not line up"),
    ],
)
def test_a_deployment_that_cannot_be_served_is_left_out_whole(imported, entry, cause):
    result = imported(proxy(deployment("m"), entry))
    assert (list(result["models"]), result.paths()) == (["m"], ["model_list[1]"])
    assert f"model_list[1]: {entry['model_name']}: " in result.report
    assert cause in result.report
    assert result.report.endswith("Imported 1 of 2 deployments.\n")
    assert cause in imported(proxy(entry), status=2).report


def test_includes_add_to_lists_and_replace_sections(imported):
    Path("more").mkdir()
    Path("more/a.yaml").write_text("include: [b.yaml, ../config.yaml]\nrouter_settings: {num_retries: 7}\n")
    Path("more/b.yaml").write_text(CLEAN.replace(": m", ": included") + "      tags: [x]\n")
    result = imported(CLEAN + "include: [more/a.yaml]\nrouter_settings: {timeout: 1}\n")
    assert {name: model["attempts"] for name, model in result["models"].items()} == {"m": 8, "included": 8}
    assert result.paths() == ["router_settings", "model_list[0].litellm_params.tags"]
    assert "more/b.yaml:7: model_list[0]" in result.report


@pytest.mark.parametrize(
    "source",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"---\n{CLEAN}...\n",
        CLEAN.replace("1000", "1_000"),
        CLEAN.replace("1000", '"1000"'),
        CLEAN.replace("os.environ/KEY", "${KEY}"),
        CLEAN + "      api_base:\n      tpm: null\nrouter_settings:\n",
        "x-shared: &shared {rpm: 1000}\n" + CLEAN.replace("rpm: 1000", "<<: *shared"),
    ],
)
def test_other_ways_to_save_a_file_give_the_same_result(imported, source):
    assert imported(source) == imported(CLEAN)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("", "config.yaml: the file is empty. It needs LiteLLM's `model_list`."),
        ("models: {}", "config.yaml: has no `model_list`"),
        ("model_list: {model_name: m}", "config.yaml:1: model_list: must be a list"),
        ("model_list: [m]", "config.yaml:1: model_list[0]: must be a mapping"),
        (
            CLEAN.replace("model: ", "modle: "),
            "config.yaml:3: model_list[0].litellm_params.model: is required.",
        ),
        (
            CLEAN.replace("1000", "1,000"),
            "config.yaml:6: model_list[0].litellm_params.rpm: must be a valid integer.",
        ),
        (CLEAN.replace("1000", "[1]"), "rpm: must be one value"),
        (CLEAN.replace("KEY", "MY-KEY"), "api_key: a variable's name may hold only"),
        (CLEAN.replace("      rpm", "\trpm"), "Indent with spaces"),
        (CLEAN + "      rpm: 5\n", "config.yaml:7: model_list[0].litellm_params.rpm: is repeated"),
        (CLEAN + "include: [absent.yaml]", "config.yaml:7: include[0]: cannot be read: No such file"),
        (Path("absent.yaml"), "absent.yaml: cannot be read: No such file"),
    ],
)
def test_bad_input_is_refused_with_its_place(imported, source, message):
    assert message in imported(source, status=2).report


def test_the_environment_makes_no_difference(imported, monkeypatch):
    source = CLEAN + "      extra_body: {a: 'costs ${KEY} and ${KEY:-x}'}\n"
    before = imported(source)
    monkeypatch.setenv("KEY", "hunter2")
    assert imported(source) == before
    assert "costs $${KEY} and $${KEY:-x}" in before.text


@pytest.mark.parametrize(
    "line",
    [
        "aws_secret_access_key: hunter2",
        "api_base: https://user:hunter2@llm.example",
        "timeout: hunter2",
        "extra_headers: {Authorization:Bearer hunter2}",
        "extra_headers: {x-key, hunter2}",
        "client_secret: *hunter2",
        "client_secret: !hunter2",
        "litellm_credential_name: hunter2",
        "custom_llm_provider: hunter2",
    ],
)
def test_no_secret_is_reported(imported, line):
    report = imported(f"{CLEAN}      {line}\n", status=None).report
    assert "hunter2" not in report
    assert "config.yaml:7" in report or "config.yaml:2: model_list[0]: " in report
