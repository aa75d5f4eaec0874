import re
import subprocess
import sys

import pytest

from gateway.config.loading import ConfigError, build_config, load_config


@pytest.mark.parametrize(
    ("text", "seconds"), [("500ms", 0.5), ("1h30m", 5400), ("2.5", 2.5), ("010", 10), ("0", 0)]
)
def test_durations(load, text, seconds):
    assert load(f"server: {{drain: {text}}}").server.drain == seconds


@pytest.mark.parametrize(("text", "size"), [("64MiB", 2**26), ("1.5 kB", 1500), ("1Gi", 2**30), ("100", 100)])
def test_sizes(load, text, size):
    assert load(f"server: {{max_body: {text}}}").server.max_body == size


@pytest.mark.parametrize(
    ("server", "size"),
    [
        ("", 2**30),
        ("max_body: 1MiB", 2**30),
        ("max_body: 1GiB", 2**32),
        ("max_body: 300, max_buffered: 400", 400),
    ],
)
def test_max_buffered_grows_with_max_body_unless_it_is_set(load, server, size):
    assert load(f"server: {{{server}}}").server.max_buffered == size


@pytest.mark.parametrize("case", [str.upper, str.title])
def test_choices_are_read_in_any_letter_case(load, case):
    text = """
        backends:
          GPU: {type: <vllm>, url: "http://gpu", discover: <dns>}
          aws: {type: <bedrock>, region: r, api: <anthropic>}
        models:
          A: {balance: <least_busy>, tokenizer: <characters>, targets: [GPU]}
          b: {tokenizer: "<tiktoken:o200k_base>"}
          c: {tokenizer: "<backend>:GPU"}
          d: {tokenizer: "<grpc>:unix:/Run/t.socket"}
        keys: {k: {key: Secret, models: [], budget: {usd: 1, per: <day>}}}
        store: {url: "redis://valkey", on_failure: <deny>}
    """
    config = load(re.sub("<(.*?)>", lambda choice: case(choice[1]), text))
    assert config == load(re.sub("[<>]", "", text))
    assert (config.models["c"].tokenizer, config.keys["k"].key.get_secret_value()) == (
        "backend:GPU",
        "Secret",
    )


def test_a_secret_may_start_with_a_dollar(load):
    assert load("keys: {a: {key: $ecret}}").keys["a"].key.get_secret_value() == "$ecret"


def test_variables_are_values_and_never_yaml(load, monkeypatch):
    monkeypatch.setenv("TRICKY", "a, admin: true} # ${OTHER}\n")
    monkeypatch.setenv("EMPTY", "")
    config = load("""
        server: {port: "${EMPTY:-81}", admin_port: "${UNSET:-}"}
        keys:
          a:
            key: ${TRICKY}
          b: {key: "$${TRICKY}$x"}
    """)
    assert (config.server.port, config.server.admin_port) == (81, None)
    assert [key.key.get_secret_value() for key in config.keys.values()] == [
        "a, admin: true} # ${OTHER}",
        "${TRICKY}$x",
    ]
    assert not config.keys["a"].admin


def test_names_stay_as_written(load):
    config = load("""
        models: {3.10: {targets: [{backend: gpu, model: 1.0}]}, no: {targets: [gpu]}}
        keys: {007: {key: 0123, admin: yes}}
    """)
    assert list(config.models) == ["3.10", "no"]
    assert config.models["3.10"].targets[0].model == "1.0"
    assert (config.keys["007"].key.get_secret_value(), config.keys["007"].admin) == ("0123", True)


def test_body_edits_are_json(load):
    edits = "{a: 2024-10-21, b: [1, 1.0, 1e3, '1', 'no'], c: {5: false}, d: null, e: 18446744073709551615}"
    body = (
        load(f"models: {{m: {{targets: [{{backend: gpu, body: {{set: {edits}}}}}]}}}}")
        .models["m"]
        .targets[0]
        .body
    )
    expected = {
        "a": "2024-10-21",
        "b": [1, 1.0, 1e3, "1", "no"],
        "c": {"5": False},
        "d": None,
        "e": 2**64 - 1,
    }
    assert repr(body.set) == repr(expected)
    assert type(body.set["a"]) is str


def test_merges_prefer_own_keys_and_then_earlier_anchors(load):
    backend = load("""
        x-a: &a {type: vllm, url: "http://a"}
        x-b: &b {type: sglang, discover: dns}
        backends: {gpu: {url: "http://own", <<: [*a, *b]}}
    """).backends["gpu"]
    assert (backend.type, backend.url, backend.discover) == ("vllm", "http://own", "dns")


def test_empty_sections_are_defaults(load):
    assert load("server:\nkeys:\nstore:") == load("")


def test_paths_are_relative_to_the_file(load, tmp_path):
    (tmp_path / "tok").mkdir()
    (tmp_path / "t.jinja").touch()
    (tmp_path / "key").write_bytes(b"\xef\xbb\xbfsecret\r\n")
    config = load("""
        server: {grpc: "unix:t.socket"}
        backends: {gpu: {type: openai, api_key_file: key}}
        models: {a: {tokenizer: tok, chat_template: t.jinja}, b: {tokenizer: org/name}}
    """)
    assert config.server.grpc == f"unix:{tmp_path}/t.socket"
    assert config.backends["gpu"].api_key.get_secret_value() == "secret"
    assert [model.tokenizer for model in config.models.values()] == [str(tmp_path / "tok"), "org/name"]
    assert config.models["a"].chat_template == tmp_path / "t.jinja"


def test_only_first_priority_targets_inherit(load):
    model = load("""
        models:
          m:
            context_window: 100
            targets:
              - {backend: gpu, priority: 2}
              - {backend: gpu, priority: 1}
              - {backend: gpu, priority: 1, context_window: 5}
    """).models["m"]
    assert [target.context_window for target in model.targets] == [None, 100, 5]


@pytest.mark.parametrize(("names", "default"), [(["a"], "a"), (["a*"], None), (["a", "b"], None)])
def test_the_only_model_is_the_default(names, default):
    assert (
        build_config({"models": {name: {"tokenizer": "characters"} for name in names}}).default_model
        == default
    )


def test_flags_beat_the_file_and_are_checked(load, refusal):
    server = load("server: {host: 0.0.0.0, port: 1, workers: 2}", host="::1", port=0, workers=None).server
    assert (server.host, server.port, server.workers) == ("::1", 0, 2)
    assert refusal("", host="0.0.0.0").startswith("--host: would let anyone")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot be read"),
        (b"# x\n", "is empty"),
        (b"- a", "a mapping"),
        (b"a: \xff", "UTF-8"),
        (b"a: 1\n---\nb: 2", "second"),
    ],
)
def test_files_that_are_no_configuration(tmp_path, content, message):
    if content is not None:
        (tmp_path / "f").write_bytes(content)
    with pytest.raises(ConfigError, match=message):
        load_config(tmp_path / "f")


def test_the_import_is_light():
    code = "import sys, gateway.config.loading; print({'aiohttp', 'jinja2', 'rich'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
