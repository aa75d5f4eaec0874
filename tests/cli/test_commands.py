import asyncio
import json
import os
import re
import shlex
import socket
import sys
from importlib.metadata import version

import jsonschema
import pytest

from gateway.tokenization.loading import load_tokenizer
from tests.support.backend import free_port
from tests.support.engines import LLAMACPP_KEY
from tests.support.fake_engine import FakeEngine
from tests.support.gateway import eventually, one_backend, several_backends, write_config
from tests.support.needs import SMOLLM2
from tests.support.openai_backend import HI, fails, says, usage
from tests.support.scheduling import Engine, pool, vllm_metrics
from tests.support.tokenizers import family


@pytest.fixture
def command(tmp_path):
    """Runs `gateway` in an empty folder, or beside a gateway.yaml, and gives its status and output."""

    async def run(*arguments, config=None, stdin=b"", env=None):
        if config is not None:
            write_config(tmp_path / "gateway.yaml", config)
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            *[sys.executable, "-m", "gateway", *arguments],
            stdin=pipe,
            stdout=pipe,
            stderr=asyncio.subprocess.STDOUT,
            cwd=tmp_path,
            env={**os.environ, **(env or {})},
        )
        output = (await process.communicate(stdin))[0].decode()
        assert "Traceback" not in output
        return process.returncode, output

    return run


def listing(*names, **fields):
    return {"/v1/models": {"data": [{"id": name, **fields} for name in names]}}


@pytest.mark.parametrize(
    ("arguments", "config", "says_so"),
    [
        (["serve"], None, "--backend embedded"),
        (["serve", "--backend", "localhost:8000"], None, "takes a URL"),
        (["serve", "--backend", "anthropic"], None, "ANTHROPIC_API_KEY"),
        (["serve", "--backend", "Anthropic"], None, "ANTHROPIC_API_KEY"),
        (["serve", "--backend", "http://127.0.0.1:1", "--host", "0.0.0.0"], None, "allow_anonymous"),
        (["serve"], "model_lst: {}\n", "gateway.yaml:1"),
        (["serve", "--port", "0"], {"models": {"m": {"tokenizer": "."}}}, "tokenizer of the model 'm'"),
        (
            ["serve", "--port", "0", "--workers", "2"],
            {"models": {"m": {"tokenizer": "."}}},
            "of the model 'm'",
        ),
        (["check", "--config", "absent.yaml"], None, "cannot be read"),
        (["tokenize", "--tokenizer", "characters", "--chat", "Hello"], None, "not valid JSON"),
        (["tokenize", "--tokenizer", "characters", "--chat", '{"prompt": "x"}'], None, "a chat request"),
        (
            ["tokenize", "--config", "gateway.yaml", "--model", "x", "Hi"],
            one_backend("http://127.0.0.1:1"),
            ": m.",
        ),
    ],
)
async def test_a_mistake_exits_with_2_and_says_what_to_do(command, arguments, config, says_so):
    status, output = await command(*arguments, config=config, env={"ANTHROPIC_API_KEY": ""})
    assert (status, output.count(says_so)) == (2, 1)


async def test_the_version_is_the_packages(command):
    assert await command("--version") == (0, f"Token Gateway {version('token-gateway')}\n")


async def test_a_port_in_use_exits_with_1(command):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        port = str(taken.getsockname()[1])
        status, output = await command(
            "serve", "--port", port, "--workers", "2", config=one_backend("http://127.0.0.1:1")
        )
    assert (status, "already in use" in output) == (1, True)


async def test_backend_flags_serve_what_each_engine_lists_and_the_curl_line_works(backend, gateway_process):
    fakes = [await backend(says(), listing(name, "shared", owned_by="vllm")) for name in ("one", "two")]
    running = await gateway_process(
        None, *[word for fake in fakes for word in ("--backend", f"{fake.url}/v1/")]
    )
    assert [model["id"] for model in (await running.get("/v1/models")).json["data"]] == [
        "one",
        "shared",
        "two",
    ]
    curl = shlex.split((await eventually(lambda: re.search("curl .*", running.log.read_text())))[0])
    assert (await running.post(curl[1].removeprefix(running.url), curl[-1].encode())).status == 200
    assert (await running.chat(model="two")).status == 200
    assert [sum("chat" in each.target for each in fake.requests) for fake in fakes] == [1, 1]


async def test_an_engine_that_is_down_at_start_is_served_once_it_is_up(backend, gateway_process):
    port = free_port()
    running = await gateway_process(None, "--backend", f"http://127.0.0.1:{port}")
    assert (await running.chat()).error["code"] == "backend_unreachable"
    await backend(says(), listing("late"), port=port)

    async def lists_the_model():
        return b"late" in (await running.get("/v1/models")).body

    await eventually(lists_the_model)
    assert (await running.chat(model=None)).status == 200


async def test_a_backend_flag_adds_to_a_file(backend, gateway_process, llamacpp):
    config, env = one_backend((await backend(says())).url), {"GATEWAY_BACKEND_API_KEY": LLAMACPP_KEY}
    running = await gateway_process(config, "--backend", llamacpp, env=env)
    assert (await running.chat()).status == 200
    answer = await running.post("/tokenize", {"model": "smollm2", "prompt": "Hello world"})
    assert (answer.json["tokens"], answer.json["max_model_len"]) == ([19556, 905], 2048)


async def test_check_reports_each_way_that_a_target_can_be_wrong(command, backend):
    targets = [
        (await backend(routes=listing("m", max_model_len=4096)), {}),
        (f"http://127.0.0.1:{free_port()}", {}),
        (await backend(routes={"/v1/models": fails(401)}), {}),
        (await backend(routes=listing("other")), {}),
        (
            await backend(says(used=usage(5)), {**listing("m"), "/tokenize": fails(405)}),
            {"tokenizer": SMOLLM2},
        ),
    ]
    assert (await command("check", "--offline", config=several_backends(targets)))[0] == 0
    status, output = await command("check")
    assert status == 1
    assert [line.split()[2:] for line in output.splitlines() if re.match(r" *m +\w  ", line)] == [
        ["yes", "yes", "yes", "4096", "-"],
        ["no", "-", "-", "-", "-"],
        ["yes", "no", "-", "-", "-"],
        ["yes", "yes", "no", "unknown", "-"],
        ["yes", "yes", "yes", "unknown", "differ"],
    ]
    assert "counts 31 tokens and the backend 5" in output


async def test_check_finds_a_useless_certificate_and_a_star_that_stands_for_nothing(command, tmp_path):
    config = {
        "backends": {"a": {"type": "vllm", "url": "http://127.0.0.1:9"}},
        "models": {name: {"targets": [{"backend": "a", "model": "org/*"}]} for name in ("m", "org-*")},
    }
    status, output = await command("check", "--offline", config=config)
    assert status == 0 and re.findall(r"(\S+) is no pattern", output) == ["m"]

    (pem := tmp_path / "junk.pem").write_text("not a certificate")
    config["server"] = {"tls": {"cert": str(pem), "key": str(pem)}}
    status, output = await command("check", "--offline", config=config)
    assert status != 0 and "needs a PEM certificate" in output and "is valid" not in output


async def test_check_says_what_scheduling_has_to_do_without(command, backend):
    engine = await Engine().start(backend)
    config = pool([engine], {"kv_events": {"port": 5557}})
    _, output = await command("check", config=config)
    assert "m has no local tokenizer on a, so balance: tokens works on the text" in output
    assert "The kv_events of a are not followed" in output and "it reports no load" in output

    engine.metrics, config["models"]["m"]["tokenizer"] = vllm_metrics(), "characters"
    _, output = await command("check", config=config)
    assert not re.search("no local tokenizer|kv_events|no load", output)


@pytest.mark.parametrize(
    ("handler", "row"), [(fails(401), ["no", "-"]), ({"totalTokens": 1}, ["yes", "yes"])]
)
async def test_check_tries_the_key_of_a_provider_that_lists_no_models(command, backend, handler, row):
    config = one_backend((await backend(handler)).url, "vertex", {"project": "acme", "api_key": "a-token"})
    _, output = await command("check", config=config)
    assert re.search(r"m +b +yes +\S+ +\S+", output)[0].split()[3:] == row


async def test_an_ollama_model_is_served_without_its_latest_tag(gateway_process, ollama):
    running = await gateway_process(None, "--backend", ollama)
    for name in ("smollm2", "smollm2:latest", None):
        assert (await running.chat(model=name, max_tokens=1)).status == 200


async def test_check_compares_tokens_with_real_llamacpp(command, llamacpp, tmp_path):
    config = one_backend(llamacpp, "llamacpp", {"api_key": LLAMACPP_KEY}, {"tokenizer": SMOLLM2})
    status, output = await command("check", config=config)
    assert (status, output.split()[-2:]) == (0, ["2048", "equal"])

    (tmp_path / "other.jinja").write_text("<|im_start|>user\n{{ messages[0].content }}")
    config["models"]["m"]["chat_template"] = "other.jinja"
    status, output = await command("check", config=config)
    assert status == 1
    assert "differs is at 1, after '<|im_start|>': 4093 'user' in the gateway, 9690 'system' in" in output


async def test_check_names_each_probe_that_differs(command, backend):
    """The engine's template leaves out past reasoning, and its processor takes smaller images."""
    folder = family("qwen3.5")
    template = (folder / "chat_template.jinja").read_text().replace("message.reasoning_content", "''")
    engine = FakeEngine(folder, load_tokenizer(str(folder), template))
    engine.tokenizer.renderer.image_processor.max_pixels = 2**20
    config = one_backend((await backend(routes=engine.routes)).url, "vllm", model={"tokenizer": str(folder)})
    status, output = await command("check", config=config)
    assert status == 1
    assert re.findall(r"m on b: for (.*?), .* differs is at \d+", output) == ["a tool history", "an image"]
    assert "'<|image_pad|>' in the gateway, 151653 '<|vision_end|>' in the backend" in output


async def test_check_says_what_auto_finds_and_what_the_engine_has_to_count(command, backend):
    engine = FakeEngine(family("qwen3"), load_tokenizer(str(family("qwen3"))))
    plain = engine.routes["/tokenize"]
    engine.routes["/tokenize"] = lambda exchange: (
        exchange.reply({"tokens": [1]}) if b"image_url" in exchange.body else plain(exchange)
    )
    config = one_backend((await backend(routes=engine.routes)).url, "vllm", model={"tokenizer": "auto"})
    status, output = await command("check", config=config)
    assert status == 0 and " equal" in output
    assert f"auto found {engine.origin}." in output and "the backend is asked to count an image." in output

    engine.origin = "/models/elsewhere"
    status, output = await command("check", config=config)
    assert status == 0 and "auto found none, so the backend counts. It names '/models/elsewhere'" in output


async def test_tokenize_shows_boundaries_and_keeps_control_characters_harmless(command):
    status, output = await command("tokenize", "--tokenizer", SMOLLM2, stdin=b"Hello world\x1b")
    assert (status, output.splitlines()[::2]) == (0, ["Hello| world|\\x1b", "3 tokens (local)"])
    colours = {"FORCE_COLOR": "1", "NO_COLOR": "", "TERM": "xterm-256color"}
    _, coloured = await command("tokenize", "--tokenizer", SMOLLM2, "Hello world", env=colours)
    assert len(set(re.findall(r"\x1b\[([\d;]+)m(?:Hello| world)", coloured))) == 2


async def test_tokenize_prints_what_the_route_would(command, gateway):
    config, body = {"models": {"m": {"tokenizer": SMOLLM2, "context_window": 99}}}, {"messages": HI}
    arguments = ["--config", "gateway.yaml", "--model", "m", "--chat", "--json", json.dumps(body)]
    _, output = await command("tokenize", *arguments, config=config)
    assert json.loads(output) == (await (await gateway(config)).post("/tokenize", body)).json


async def test_the_schema_tells_a_good_file_from_a_bad_one(command):
    validator = jsonschema.Draft202012Validator(json.loads((await command("schema"))[1]))
    assert validator.is_valid(one_backend("http://localhost:8000"))
    assert not validator.is_valid(one_backend("http://localhost:8000", backend={"timeot": 5}))


async def test_a_backend_flag_leaves_the_files_models_as_they_are_set(backend, gateway_process):
    own, added = await backend(says()), await backend(says(), listing("m", "other"))
    config = one_backend(own.url, model={"tokenizer": SMOLLM2, "targets": [{"backend": "b", "priority": 2}]})
    running = await gateway_process(config, "--backend", added.url)
    answers = [await running.chat(model=None) for _ in range(40)]
    assert {answer.headers["x-gateway-token-source"] for answer in answers} <= {"local", "estimate"}
    assert own.requests and added.requests
    assert (await running.chat(model="other")).status == 200


async def test_a_backend_flag_does_not_take_the_files_catch_all(backend, gateway_process):
    config = {**one_backend((await backend(says())).url), "models": {"*": {"targets": ["b"]}}}
    running = await gateway_process(config, "--backend", f"http://127.0.0.1:{free_port()}")
    answer = await running.chat()
    assert (answer.status, answer.headers["x-gateway-attempts"]) == (200, "1")


async def test_check_tries_each_tokenizer_on_its_own(command, llamacpp, tmp_path):
    (tmp_path / "broken.jinja").write_text("{{ messages[0].content.nope() }}")
    config = one_backend(llamacpp, "llamacpp", {"api_key": LLAMACPP_KEY}, {"tokenizer": "backend:lender"})
    config["backends"]["lender"] = {"type": "llamacpp", "url": llamacpp, "api_key": "a-wrong-key"}
    config["models"] |= {
        "broken": {"tokenizer": SMOLLM2, "chat_template": "broken.jinja", "targets": ["b"]},
        "alone": {"tokenizer": "backend:lender"},
        "fine": {"tokenizer": SMOLLM2},
    }
    status, output = await command("check", config=config)
    assert status == 1
    assert [line.split() for line in output.splitlines() if re.match(r" *[a-z]+  ", line)] == [
        ["m", "b", "yes", "yes", "yes", "2048", "failed"],
        ["broken", "b", "yes", "yes", "yes", "2048", "failed"],
        ["alone", "-", "-", "-", "-", "unknown", "failed"],
        ["fine", "-", "-", "-", "-", "unknown", "works"],
    ]
    assert "m on b: The tokenizer's backend 'lender' refused" in output
    assert "broken on b: its chat template fails" in output


async def test_tokenize_starts_only_the_backends_that_it_asks(command, backend, tmp_path):
    lender = await backend({"count": 1, "tokens": [7]})
    targets = [{"backend": "b", "tokenizer": "backend:lender"}, {"backend": "tiny", "priority": 1}]
    config = one_backend(lender.url, model={"targets": targets})
    config["backends"] |= {"tiny": {"type": "embedded"}, "lender": {"type": "vllm", "url": lender.url}}
    no_cache = {"XDG_CACHE_HOME": str(tmp_path / "gateway.yaml")}  # The embedded model could not start.
    arguments = ["--config", "gateway.yaml", "--model", "m", "--json", "Hi"]
    status, output = await command("tokenize", *arguments, config=config, env=no_cache)
    assert (status, json.loads(output)["tokens"]) == (0, [7])
