"""`tokenizer: auto`, on a real llama.cpp and on fakes that tokenize with another folder's files."""

import asyncio
import signal

import pytest

from gateway.pipeline import auto_tokenizers
from gateway.tokenization.loading import load_tokenizer
from gateway.tokenization.styles import SGLANG, VLLM
from tests.families.generated import image_url
from tests.families.test_images import about, counted
from tests.support import engines
from tests.support.backend import free_port
from tests.support.fake_engine import FakeEngine
from tests.support.gateway import eventually, one_backend, write_config
from tests.support.needs import SMOLLM2
from tests.support.openai_backend import says
from tests.support.scheduling import user
from tests.support.serving import logged
from tests.support.tokenizers import chat_query, family, hub_folder

HI = {"messages": [user("Größe 12345?")]}
AUTO = {"tokenizer": "auto"}
HUB_PATHS = ("/api/models/acme/model", "/api/models/acme/model/revision/main")
FOUND, NOT_FOUND = "which agrees with the engine", "are left for"


@pytest.fixture(autouse=True)
def quick_checks(monkeypatch):
    for name in ("DOWN_INTERVAL", "RECHECK_INTERVAL", "RETRY_INTERVAL"):
        monkeypatch.setattr(auto_tokenizers, name, 0.05)


async def source_becomes(running, origin):
    async def is_reached():
        return (await running.post("/tokenize", HI)).headers.get("x-gateway-token-source") == origin

    await eventually(is_reached)


async def test_one_command_gives_exact_counts_on_real_llamacpp(gateway_process):
    with engines.run_llamacpp(pre_tokenizer="default") as url:
        running = await gateway_process(
            None, "--backend", url, env={"GATEWAY_BACKEND_API_KEY": engines.LLAMACPP_KEY}
        )
        await logged(running, f"model.gguf, {FOUND}")
        answer = await running.chat(model="smollm2", max_tokens=1, **HI)
    assert counted(answer) == ("local", answer.json["usage"]["prompt_tokens"])


async def test_a_file_that_the_engine_overrides_is_not_used_but_its_repository_is(gateway, llamacpp, caplog):
    """This llama.cpp runs with another pre-tokenizer than its file names, and takes any model name."""
    caplog.set_level("INFO")
    config = one_backend(llamacpp, "llamacpp", {"api_key": engines.LLAMACPP_KEY}, AUTO)
    config["models"]["named"] = {**AUTO, "targets": [{"backend": "b", "model": f"{SMOLLM2}-GGUF:Q8_0"}]}
    running = await gateway(config)
    await eventually(lambda: NOT_FOUND in caplog.text and f"with {SMOLLM2}, {FOUND}" in caplog.text)
    assert "model.gguf' is not the engine's: for a text, the gateway counts" in caplog.text
    theirs, ours = [await running.post("/tokenize", {"model": name, **HI}) for name in ("m", "named")]
    assert (counted(theirs)[0], counted(ours)[0], ours.json["tokens"]) == (
        "engine",
        "local",
        theirs.json["tokens"],
    )


@pytest.mark.parametrize(
    ("type", "name"), [("vllm", "gpt-oss"), ("vllm", "mistral-nemo"), ("sglang", "qwen3")]
)
async def test_it_is_learned_from_the_path_that_the_engine_names(gateway, backend, type, name):
    engine = FakeEngine(
        family(name), load_tokenizer(str(family(name)), style=VLLM if type == "vllm" else SGLANG)
    )
    running = await gateway(
        one_backend((await backend(routes=engine.routes)).url, type, model={"tokenizer": "Auto"})
    )
    await source_becomes(running, "local")
    (target,) = (await running.get("/ui/status")).json["models"][0]["targets"]
    assert target["tokens"]["tokenizer"] == engine.origin


async def test_the_engines_own_template_and_a_path_in_its_hub_cache_are_followed(gateway, backend):
    template = "{% for message in messages %}[{{ message.content }}]{% endfor %}"
    origin = f"/elsewhere/hub/models--{SMOLLM2.replace('/', '--')}/snapshots/0123"
    engine = FakeEngine(origin, load_tokenizer(str(hub_folder()), template), {"chat_template": template})
    await source_becomes(
        await gateway(one_backend((await backend(routes=engine.routes)).url, "vllm", model=AUTO)), "local"
    )


async def test_it_waits_for_the_engine_and_follows_a_change_of_model(gateway, backend, caplog):
    port, engine = free_port(), FakeEngine(hub_folder(), load_tokenizer(str(hub_folder())))
    running = await gateway(one_backend(f"http://127.0.0.1:{port}", "vllm", model=AUTO))
    await backend(routes=engine.routes, port=port)
    await source_becomes(running, "local")

    engine.origin, engine.tokenizer = "/models/on-another-machine", load_tokenizer(str(family("qwen3")))
    await source_becomes(running, "engine")
    await eventually(lambda: "neither on this machine nor a Hugging Face id" in caplog.text)
    await asyncio.sleep(0.3)
    assert caplog.text.count(NOT_FOUND) == 1

    engine.origin = str(family("qwen3"))
    await source_becomes(running, "local")
    assert (await running.post("/tokenize", HI)).json["tokens"] == engine.tokenizer.tokenize(
        chat_query(HI)
    ).tokens


@pytest.mark.parametrize(
    ("marker", "status", "sources"),
    [(b'"messages"', 400, ["estimate", "estimate"]), (b'"tools"', 500, ["local", "estimate"])],
)
async def test_what_could_not_be_compared_is_not_yet_exact(gateway, backend, caplog, marker, status, sources):
    caplog.set_level("INFO")
    engine = FakeEngine(hub_folder(), load_tokenizer(str(hub_folder())))
    plain = engine.routes["/tokenize"]
    engine.routes["/tokenize"] = lambda exchange: (
        exchange.reply({}, status) if marker in exchange.body else plain(exchange)
    )
    running = await gateway(one_backend((await backend(says(), engine.routes)).url, "vllm", model=AUTO))
    await eventually(lambda: FOUND in caplog.text)
    tools = [{"type": "function", "function": {"name": "f"}}]
    assert [counted(await running.chat(**more))[0] for more in ({}, {"tools": tools})] == sources
    assert ("No chat could be compared" in caplog.text) == (status == 400)


async def test_every_worker_learns_it(gateway_process, backend):
    engine = await backend(routes=FakeEngine(hub_folder(), load_tokenizer(str(hub_folder()))).routes)
    running = await gateway_process({**one_backend(engine.url, "vllm", model=AUTO), "server": {"workers": 2}})
    await eventually(lambda: running.log.read_text().count(FOUND) == 2)
    assert counted(await running.post("/tokenize", HI))[0] == "local"


async def test_an_engine_that_scales_images_otherwise_keeps_counting_those(gateway, backend):
    engine = FakeEngine(family("qwen3-vl"), load_tokenizer(str(family("qwen3-vl"))))
    plain = engine.routes["/tokenize"]
    engine.routes["/tokenize"] = lambda exchange: (
        exchange.reply({"count": 1, "tokens": [1]}) if b"image_url" in exchange.body else plain(exchange)
    )
    running = await gateway(one_backend((await backend(routes=engine.routes)).url, "vllm", model=AUTO))
    await source_becomes(running, "local")
    assert counted(await running.post("/tokenize", {"messages": about(image_url(64, 64))})) == ("engine", 1)


@pytest.mark.parametrize(
    ("status", "code", "env", "cause"),
    [
        (403, "GatedRepo", {}, "the model is gated"),
        (404, "RepoNotFound", {}, "no folder or Hugging Face model has this name"),
        (200, "", {"HF_HUB_OFFLINE": "1"}, "HF_HUB_OFFLINE is set"),
    ],
)
async def test_a_repository_out_of_reach_leaves_the_engine_counting_with_one_line(
    gateway_process, backend, tmp_path, status, code, env, cause
):
    hub = await backend(
        routes=dict.fromkeys(HUB_PATHS, lambda exchange: exchange.reply({}, status, {"X-Error-Code": code}))
    )
    engine = await backend(routes=FakeEngine("acme/model", load_tokenizer(str(hub_folder()))).routes)
    env = {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "home"), **env}
    running = await gateway_process(one_backend(engine.url, "vllm", model=AUTO), env=env)
    await logged(running, NOT_FOUND)
    (line,) = [line for line in running.log.read_text().splitlines() if "acme/model" in line]
    assert cause in line and counted(await running.post("/tokenize", HI))[0] == "engine"


async def test_a_hub_that_hangs_delays_no_request_reload_or_exit(gateway_process, backend, tmp_path):
    hub = await backend(routes=dict.fromkeys(HUB_PATHS, lambda exchange: exchange.until_closed()))
    engine = await backend(says(), FakeEngine("acme/model", load_tokenizer(str(hub_folder()))).routes)
    config = one_backend(engine.url, "vllm", model=AUTO)
    running = await gateway_process(config, env={"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "home")})
    await eventually(lambda: hub.lookups)
    assert (await running.chat()).status == 200
    write_config(
        running.config_path,
        {**config, "models": {**config["models"], "more": {"tokenizer": str(hub_folder())}}},
    )
    await logged(running, "was reloaded")
    running.process.send_signal(signal.SIGTERM)
    assert await running.process.wait() == 0
    assert NOT_FOUND not in running.log.read_text()


async def test_a_reload_keeps_what_was_learned(gateway_process, backend):
    engine = await backend(routes=FakeEngine(hub_folder(), load_tokenizer(str(hub_folder()))).routes)
    running = await gateway_process(config := one_backend(engine.url, "vllm", model=AUTO))
    await logged(running, FOUND)
    write_config(running.config_path, {**config, "default_model": "m"})
    await logged(running, "was reloaded")
    assert counted(await running.post("/tokenize", HI))[0] == "local"
    assert running.log.read_text().count(FOUND) == 1
