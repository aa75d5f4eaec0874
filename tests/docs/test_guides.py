"""Every command and YAML block of the guides, on a real gateway. Engines and providers are fakes."""

import asyncio
import tomllib

import pytest

from gateway.backends.embedded import model
from gateway.core.errors import SetupError
from tests.docs.guide import Guide, blocks_of
from tests.support import anthropic_backend, ollama_backend
from tests.support.backend import free_port
from tests.support.fake_engine import FakeEngine
from tests.support.gateway import eventually
from tests.support.needs import SMOLLM2, missing
from tests.support.openai_backend import says, usage
from tests.support.redis import RedisServer
from tests.support.serving import holds_until
from tests.support.tokenizers import chat_query, hub_folder, hub_tokenizer

QWEN, CODER = "Qwen/Qwen3-8B", "Qwen/Qwen3-Coder-30B-A3B-Instruct"
SMALL_TOKENIZER = {f"tokenizer: {name}": f"tokenizer: {SMOLLM2}" for name in (QWEN, CODER)}


@pytest.fixture
def vllm(backend):
    async def start(name=QWEN):
        tokenizer = hub_tokenizer()
        listed = {"id": name, "owned_by": "vllm", "root": SMOLLM2, "max_model_len": 32768}
        routes = FakeEngine(SMOLLM2, tokenizer).routes | {"/health": {}, "/v1/models": {"data": [listed]}}

        def chats(exchange):
            return says(used=usage(tokenizer.tokenize(chat_query(exchange.json)).count))(exchange)

        return await backend(chats, routes)

    return start


@pytest.fixture
async def providers(backend, monkeypatch):
    """The swaps that give Anthropic's and OpenAI's backends the URL of a fake."""
    claude = {"id": "claude-sonnet-4-5", "max_input_tokens": 200_000}
    routes = {"/v1/models": {"data": [claude]}, "/v1/models/claude-sonnet-4-5": claude}
    anthropic = await backend(anthropic_backend.claude(), routes)
    openai = await backend(says(), {"/v1/models": {"data": [{"id": "gpt-5"}, {"id": "gpt-5-mini"}]}})
    for name in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY"):
        monkeypatch.setenv(name, "provider-key")
    return {
        "type: anthropic\n": f"type: anthropic\n    url: {anthropic.url}\n",
        "type: openai\n": f"type: openai\n    url: {openai.url}\n",
        "{type: openai,": f'{{type: openai, url: "{openai.url}",',
    }


@pytest.fixture
def builtin_model():
    """Downloads it, if need be, since a guide runs offline."""
    hub_folder()
    try:
        model.prepare()
    except SetupError as error:
        missing(str(error))


def test_the_readme_starts_as_the_first_guide_does():
    guide = "".join(text for _, text in blocks_of("docs/start.md"))
    commands = [
        line.partition("#")[0].strip() for _, text in blocks_of("README.md") for line in text.splitlines()
    ]
    assert [command for command in commands if command not in guide] == ["make test"]


async def test_start(tmp_path, backend, vllm, builtin_model):
    routes = {
        "/api/tags": {"models": [{"name": "llama3.2:latest"}]},
        "/api/ps": {"models": []},
        "/api/show": {},
    }
    ollama, engine = await backend(ollama_backend.response(content="Hi"), routes), await vllm()
    swaps = {
        "make run": "gateway serve --backend embedded &",
        "source .venv": "kill $! && wait $!\nsource .venv",  # The reader's Ctrl-C.
        "http://localhost:8000": engine.url,
    }
    guide = Guide("start.md", tmp_path, swaps)
    outputs = await guide.follow({"OLLAMA_URL": ollama.url})
    assert QWEN in outputs[3] and guide.variations() == []


async def test_vllm_fleet(tmp_path, vllm, gateway, gateway_process, addresses, monkeypatch):
    first, second = await vllm(), await vllm()
    monkeypatch.setenv("CHAT_KEY", "chat")
    monkeypatch.setenv("BATCH_KEY", "batch")
    with RedisServer(tmp_path) as store:
        swaps = SMALL_TOKENIZER | {
            "http://gpu-1:8000": first.url,
            "http://gpu-2:8000": second.url,
            "vllm.inference.svc:8000": f"pods.test:{first.port}",
            "redis://valkey:6379/0": store.url,
            "0.0.0.0": "127.0.0.1",
        }
        guide = Guide("vllm-fleet.md", tmp_path, swaps)
        await guide.follow()
        discovered, shared, drained = guide.variations()
        for config, served_by in ((discovered, "pods"), (drained, "gpu-2")):
            answer = await (await gateway(config)).chat("chat", model="qwen")
            assert (answer.status, answer.headers["x-gateway-backend"]) == (200, served_by)
        workers = await gateway_process(shared)
        assert (await workers.chat("batch", model="qwen")).status == 200
        await eventually(lambda: store.keys("gateway:v1:scheduling"))


async def test_cloud_fallback(tmp_path, vllm, providers, gateway, monkeypatch):
    engine, released = await vllm(), asyncio.Event()
    sooner = {"max_concurrent: 32": "max_concurrent: 1", "spill_after: 5s": "spill_after: 50ms"}
    guide = Guide("cloud-fallback.md", tmp_path, providers | sooner)
    monkeypatch.setenv("VLLM_URL", engine.url)
    await guide.follow()
    spilling, restricted = guide.variations()

    running, engine.handler = await gateway(spilling), holds_until(released)
    held = asyncio.create_task(running.chat(model="assistant", stream=True))
    await eventually(lambda: engine.requests)
    assert (await running.chat(model="assistant")).headers["x-gateway-backend"] == "anthropic"
    released.set()
    assert (await held).headers["x-gateway-backend"] == "gpu"

    for name, value in {
        "VLLM_URL": f"http://127.0.0.1:{free_port()}",
        "SUPPORT_KEY": "s",
        "LEGAL_KEY": "l",
    }.items():
        monkeypatch.setenv(name, value)
    running = await gateway(restricted)
    assert [(await running.chat(key, model="assistant")).status for key in "sl"] == [200, 502]


async def test_team_budgets(tmp_path, vllm, providers, gateway, monkeypatch):
    swaps = providers | {"http://gpu-1:8000": (await vllm()).url}
    guide = Guide("team-budgets.md", tmp_path, swaps)
    await guide.follow()
    monkeypatch.setenv("MANAGER_KEY", "manager")
    (priced,) = guide.variations()
    running = await gateway(priced)
    key = (await running.post("/admin/keys", {"name": "k", "team": "search"}, key="manager")).json["key"]
    assert (await running.chat(key, model="qwen")).status == 200
    assert await running.metric("gateway_team_cost_usd_total", "manager", team="search") > 0


async def test_coding_agents(tmp_path, vllm):
    """curl stands in for each agent, and sends its API's request where the guide's settings point."""
    engine = await vllm(CODER)
    guide = Guide("coding-agents.md", tmp_path, SMALL_TOKENIZER)
    codex = tomllib.loads(dict(guide.blocks)["toml"])
    provider = codex["model_providers"][codex["model_provider"]]
    agents = rf"""
        claude() {{
            for model in "$ANTHROPIC_MODEL" claude-haiku-4-5; do
                curl -f "$ANTHROPIC_BASE_URL/v1/messages" -H "Authorization: Bearer $ANTHROPIC_AUTH_TOKEN" \
                    -d "{{\"model\": \"$model\", \"max_tokens\": 64000,
                        \"messages\": [{{\"role\": \"user\", \"content\": \"$2\"}}]}}"
            done
        }}
        codex() {{
            curl -f {provider["base_url"]}/responses -H "Authorization: Bearer ${provider["env_key"]}" \
                -d "{{\"model\": \"{codex["model"]}\", \"input\": \"$2\"}}"
        }}"""
    _, by_claude, by_codex = await guide.follow({"VLLM_URL": engine.url}, agents)
    assert "Hello there" in by_claude and "Hello there" in by_codex and guide.variations() == []
    sent = [each.json for each in engine.requests if each.path == "/v1/chat/completions"]
    assert [(each["model"], each["temperature"]) for each in sent] == [(CODER, 0.7)] * 3
    assert sent[0]["max_tokens"] < 32768


async def test_troubleshooting(tmp_path, builtin_model):
    outputs = await Guide("troubleshooting.md", tmp_path, {}).follow()
    assert outputs[2].count('"error": "backend_unreachable: ') == 2
