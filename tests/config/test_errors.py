import hashlib
import random

import pytest

from gateway.config.loading import ConfigError, load_config
from tests.support.needs import ROOT

DIGEST = hashlib.sha256(b"one").hexdigest()


def backend(settings):
    return f"backends: {{gpu: {{{settings}}}}}"


def model(settings):
    return f"models: {{m: {{{settings}}}}}"


def target(settings):
    return model(f"targets: [{{backend: gpu, {settings}}}]")


def test_all_mistakes_are_listed_with_their_lines_and_without_echoes(refusal):
    assert refusal("""
        backends:
          gpu:
            type: vlm
            timeot: 5
            api_key: ${NOT_SET}
          other: {type: vllm, ulr: "http://x"}
          cloud: {type: vertex}
        models:
          llama:
            attempts: 1
            attempts: 2
            targets:
              - cloud
              - gpus
        keys:
          team: {key: "", models: [lama]}
    """).split("\n  ") == [
        "The configuration has 9 mistakes:",
        "gateway.yaml:3: backends.gpu.type: 'vlm' is not valid. Did you mean 'vllm'?",
        "gateway.yaml:4: backends.gpu.timeot: unknown setting. Did you mean 'timeouts'?",
        "gateway.yaml:5: backends.gpu.api_key: the environment variable NOT_SET is not set.",
        "gateway.yaml:6: backends.other.ulr: unknown setting. Did you mean 'url'?",
        "gateway.yaml:7: backends.cloud.project: is required.",
        "gateway.yaml:11: models.llama.attempts: is repeated. It is also on line 10.",
        "gateway.yaml:14: models.llama.targets[1].backend: 'gpus' is not one of the backends. "
        "Did you mean 'gpu'?",
        "gateway.yaml:16: keys.team.key: is empty or missing. "
        "A client key needs a secret in key or key_sha256.",
        "gateway.yaml:16: keys.team.models[0]: 'lama' matches no model. Did you mean 'llama'?",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model_lst: []", "Did you mean 'models'"),
        ("models: {}", "at least one model"),
        ("server: {heartbeat: 0}", "more than 0"),
        ("server: {heartbeat: nan}", "heartbeat: must be"),
        ("server: {max_body: lots}", "must be a size"),
        ("server: {port: true}", "whole number"),
        ("server: {host: 'localhost:80'}", "without a scheme or port"),
        ("server: {admin_port: 8080}", "must differ"),
        ("server: {host: 0.0.0.0}", "allow_anonymous"),
        ("server: {grpc: '[::]:50051'}", "allow_anonymous"),
        ("server: {port: '${1}'}", "a variable is written"),
        ("server: {port: ${PORT}}", "a variable needs quotes"),
        ("```yaml\nserver:\n```", "Markdown"),
        ("server:\n\tport: 1", "not tabs"),
        ("server:\n  port: 1\n\thost: a", "Line 3 is indented with a tab"),
        ("server:\n  port: 1\n  \thost: a", "Line 3 is indented with a tab"),
        ("server:\r\n  port: '1'\r\n \thost: a", "Line 3 is indented with a tab"),
        ("models:\n  m:\n    targets:\n\t- gpu", "Line 4 is indented with a tab"),
        (backend("type: openai, api_key: os.environ/OPENAI_API_KEY"), "write ${OPENAI_API_KEY}"),
        (backend("type: vllm, url: 'os.environ/URL'"), "write ${URL}"),
        (backend("type: openai, headers: {Authorization: Bearer os.environ/KEY}"), "write ${KEY}"),
        (backend("type: openai, api_key: $PATH"), "write ${PATH}"),
        ("keys: {a: {key: os.environ/KEY}}", "write ${KEY}"),
        ("server: {max_buffered: 64MiB}", "too small for one body of server.max_body"),
        ("server: {max_body: 300, max_buffered: 399}", "at least 400 bytes"),
        ("server: {max_body: lots, max_buffered: 1MiB}", "must be a size"),
        ("server: {workers: 2}\nkeys: {a: {key: k, limits: {concurrent: 1}}}", "need a `store`"),
        ("default_model: lama", "Did you mean 'llama'"),
        ("store: {url: 'http://valkey'}", "redis://"),
        ("backends: {gpu: vllm}", "needs a type"),
        ("backends: {gpu: {type: }}", "needs a type"),
        ("server:\n  port:\u00a01\n  host: a", "Line 2 has a no-break space"),
        ('backends: {gpu: {type: openai}, "a\\nb": {type: openai}}', "printable"),
        (backend("type: vllm"), "url: is required"),
        (backend("type: vllm, url: 'gpu:8000'"), "http://"),
        (backend("type: embedded, url: 'http://x'"), "does not apply"),
        (backend("type: bedrock, region: a/b"), "part of a URL"),
        (backend("type: openai, headers: {HOST: x}"), "sets itself"),
        (backend("type: openai, headers: {a: x, A: y}"), "repeats a"),
        (backend("type: openai, api_key_file: absent"), "cannot be read"),
        (model(""), "needs targets"),
        (model("tokenizer: ./absent"), "no file or folder"),
        (model("tokenizer: 'grpc:host'"), "host:port"),
        (model("tokenizer: 'backend:gpus'"), "Did you mean 'gpu'"),
        (model("tokenizer: 'backend:gpu'") + "\n" + backend("type: gemini"), "cannot tokenize"),
        (model("tokenizer: a/b, chat_template: absent"), "no file"),
        (model("tokenizer: characters, chat_template: gateway.yaml"), "needs a `tokenizer`"),
        (target("chat_template: gateway.yaml"), "needs a `tokenizer`"),
        (target("weight: -1"), "at least 0"),
        (target("body: {remove: [Stream]}"), "cannot be edited"),
        (target("body: {set: {a: {thinking: no}}}"), "read differently"),
        ("keys: {a: {key: ' '}}", "is empty"),
        ("keys: {a: {key: k, models: }}", "has no value"),
        ("keys: {a: {key: k, models: ['gpt-*']}}", "matches no model"),
        (f"keys: {{a: {{key: one, key_sha256: {DIGEST}}}}}", "together with key"),
        (f"keys: {{a: {{key: one}}, b: {{key_sha256: {DIGEST.upper()}}}}}", "same secret"),
        ("keys: {a: {key: k, models: [], budget: {usd: 1}}}", "needs a `store`"),
        ("keys: &a {a: *a}", "too deep"),
        ("keys: " + "[" * 500, "too deeply"),
    ],
)
def test_one_mistake_gives_one_message(refusal, text, message):
    found = refusal(text)
    assert message in found
    assert "\n" not in found


@pytest.mark.parametrize(
    ("allowed", "unpriced"),
    [("claude-4", None), ("claude-4*", None), ("*-4", "*"), ("cl*", "*"), ("gpt", "*"), ("own", None)],
)
def test_a_budget_needs_prices_only_where_its_key_can_go(load, refusal, allowed, unpriced):
    text = f"""
        models:
          "claude-*": {{price: {{input: 1}}, targets: [gpu]}}
          "*": {{targets: [gpu]}}
          own: {{price: {{input: 1}}, targets: [gpu, {{backend: gpu, priority: 1}}]}}
        keys: {{a: {{key: k, models: ["{allowed}"], budget: {{usd: 1}}}}}}
        store: {{url: "redis://valkey"}}
    """
    if unpriced:
        assert f"may use: models.{unpriced}.targets" in refusal(text)
    else:
        assert load(text).keys["a"].budget.usd == 1


@pytest.mark.parametrize(
    "text",
    [
        backend("type: openai, url: 'http://user:hunter2@host'"),
        backend("type: openai, url: 'http://user:hunter2'"),
        backend("type: openai, apikey: hunter2"),
        backend("type: openai, api_key:hunter2"),
        backend("type: openai, api_key: a,hunter2"),
        backend("type: openai, api_key: [hunter2]"),
        backend("type: openai, api_key: *hunter2 "),
        backend("type: openai, api_key: !hunter2 "),
        backend('type: openai, api_key: "hunter2'),
        backend('type: openai, api_key: "hunter2\\nx"'),
        backend("type: openai, api_key_file: hunter2"),
        backend("type: openai, headers: {Authorization:Bearer hunter2}"),
        backend("type: '${SECRET}'"),
        backend("type: {api_key: hunter2}"),
        "backends:\n  gpu:\n    type: openai\n      api_key hunter2",
        model("targets: ['${SECRET}']"),
        "keys: {a: hunter2}",
        "keys: [hunter2]",
        "keys: {a: {key_sha256: hunter2}}",
        "keys: {a: {key: hunter2}, b: {key: hunter2}}",
        "store: {url: 'redis://:hunter2@host:port'}",
    ],
)
def test_no_secret_is_printed(refusal, monkeypatch, text):
    monkeypatch.setenv("SECRET", "hunter2")
    assert "hunter2" not in refusal(text)


@pytest.mark.parametrize("form", ["[{}]", "{{<<: [{}]}}"])
def test_alias_bombs_are_refused(refusal, form):
    levels = [f"x-{n}: &a{n} " + form.format(", ".join([f"*a{n - 1}"] * 9)) for n in range(1, 12)]
    assert "too large" in refusal("\n".join([f"x-0: &a0 {{? {'k' * 9000} : v}}", *levels, "keys: *a11"]))


def test_a_damaged_file_loads_or_is_refused_and_never_crashes(tmp_path):
    rng, path, outcomes = random.Random(1), tmp_path / "gateway.yaml", set()
    examples = [
        file.read_text().replace("KEY}", f"KEY:-{file.stem}}}") for file in sorted(ROOT.glob("config/*.yaml"))
    ]
    junk = [
        "",
        "~",
        "[]",
        "{}",
        "[[a]]",
        "[~]",
        "{a: b}",
        "-1",
        "1e999",
        "'\"'",
        '"\\0"',
        "x" * 300,
        "*",
        "{type: 1}",
    ]
    for _ in range(600):
        lines = rng.choice(examples).splitlines()
        for at in rng.sample(range(len(lines)), 2):
            key, colon, _ = lines[at].partition(":")
            lines[at] = rng.choice(["", f"{key}{colon} {rng.choice(junk)}" if colon else key])
        path.write_text("\n".join(lines))
        try:
            outcomes.add(bool(load_config(path).models))
        except ConfigError as error:
            outcomes.add(str(path) in str(error) and "refused")
    assert outcomes == {True, "refused"}
