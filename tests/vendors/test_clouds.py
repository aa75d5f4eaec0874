"""Claude's beta flags and prompt cache, and the clouds' addresses and keys."""

import json

import botocore.session
import google.genai
import pytest

from gateway.backends.registry import create_backend
from gateway.config.schema import BedrockSettings
from tests.support import anthropic_backend as claude
from tests.support import bedrock_backend as aws
from tests.support.gateway import one_backend
from tests.support.openai_backend import HI, fails
from tests.support.providers import FAMILIES, openai_server, serve
from tests.support.scheduling import assistant, user

KNOWN = ["interleaved-thinking-2025-05-14", "brand-new-2027-01-01"]
UNKNOWN = ["claude-code-20250219", "prompt-caching-scope-2026-01-05"]
MARK = {"type": "ephemeral"}
CLAUDE_CODE = {
    "model": "m",
    "max_tokens": 4000,
    "thinking": {"type": "adaptive", "display": "omitted"},
    "system": [{"type": "text", "text": "Be brief.", "cache_control": MARK | {"scope": "global"}}],
    "messages": HI,
}


def flags_of(exchange):
    return exchange.json.get("anthropic_beta") or exchange.headers.get("anthropic-beta", "").split(",")


def cloud(name):
    """It knows `thinking.display` only with its newest flag."""

    def handle(exchange):
        body, unknown = exchange.json, [flag for flag in flags_of(exchange) if flag in UNKNOWN]
        refusal = None
        if unknown:
            named = ", ".join(f"`{flag}`" for flag in unknown)
            refusal = (
                f"Unexpected value(s) {named} for the `anthropic-beta` header."
                if "vertex" in name
                else "invalid beta flag"
            )
        elif "scope" in json.dumps(body.get("system")):
            refusal = "system.0.cache_control.ephemeral.scope: Extra inputs are not permitted"
        elif "display" in body.get("thinking", {}) and KNOWN[1] not in flags_of(exchange):
            refusal = "thinking.adaptive.display: Extra inputs are not permitted"
        elif "mcp_servers" in body:
            refusal = "mcp_servers: Extra inputs are not permitted"
        return fails(400, refusal)(exchange) if refusal else exchange.reply(claude.message())

    return handle


@pytest.mark.parametrize("name", ["bedrock-claude", "vertex-claude"])
async def test_only_the_flags_that_a_cloud_refuses_are_withheld_with_their_fields(backend, gateway, name):
    fake, running = await serve(backend, gateway, name, cloud(name))

    async def sent_for(flags, **more):
        fake.requests.clear()
        answer = await running.post(
            "/v1/messages", CLAUDE_CODE | more, headers={"anthropic-beta": ",".join(flags)}
        )
        return (
            answer.status,
            flags_of(last := fake.requests[-1]),
            last.json["thinking"],
            last.json["system"][0]["cache_control"],
        )

    assert await sent_for([*UNKNOWN, KNOWN[0]]) == (200, KNOWN[:1], {"type": "adaptive"}, MARK)
    for _ in range(2):
        assert await sent_for(UNKNOWN + KNOWN) == (200, KNOWN, CLAUDE_CODE["thinking"], MARK)
    assert len(fake.requests) == 1
    assert await running.metric("gateway_request_repairs_total", repair="beta_flag") == 3
    assert (await sent_for(UNKNOWN + KNOWN, mcp_servers=[]))[0] == 400
    assert (await sent_for([]))[0] == 400


@pytest.mark.parametrize(
    "region", ["us-east-1", "cn-north-1", "eusc-de-east-1", "us-gov-west-1", "us-isob-east-1"]
)
def test_bedrocks_host_is_botocores(region):
    client = botocore.session.get_session().create_client(
        "bedrock-runtime", region, aws_access_key_id="a", aws_secret_access_key="b"
    )
    ours = create_backend("b", BedrockSettings(type="bedrock", region=region, api_key="key"), None)
    assert f"https://{ours.client.server.host}" == client.meta.endpoint_url


async def test_an_indian_profile_is_claude_and_the_key_may_come_from_the_environment(
    backend, gateway, monkeypatch
):
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "token-from-the-environment")
    fake, running = await serve(
        backend, gateway, "bedrock", model="in.anthropic.claude-sonnet-5", api_key=None
    )
    await running.chat(reasoning_effort="low")
    await running.post("/tokenize", {"messages": HI})
    generated, counted = fake.requests
    assert generated.json["additionalModelRequestFields"]["thinking"]["type"] == "adaptive"
    assert (counted.path, counted.headers["authorization"]) == (
        "/model/anthropic.claude-sonnet-5/count-tokens",
        "Bearer token-from-the-environment",
    )


async def test_claude_on_converse_has_the_documented_default_maximum(backend, gateway):
    fake, running = await serve(backend, gateway, "bedrock")
    await running.chat()
    assert fake.requests[0].json["inferenceConfig"] == {"maxTokens": 8192}


@pytest.mark.parametrize("place", [{}, {"project": "acme", "location": "us-central1"}])
@pytest.mark.parametrize("model", ["gemini-3-pro", "projects/12/locations/us-central1/endpoints/34"])
async def test_vertex_with_an_api_key_is_called_as_googles_sdk_calls_it(backend, gateway, place, model):
    fake = await backend(FAMILIES["vertex"].handler)
    options = {"base_url": fake.url, "api_version": "v1"}
    async with google.genai.Client(
        vertexai=True, api_key="google-key", http_options=options, **place
    ).aio as client:
        await client.models.generate_content(model=model, contents="Hi")
    settings = {
        "google_api_key": "google-key",
        "project": place.get("project"),
        "region": place.get("location"),
    }
    running = await gateway(
        one_backend(fake.url, "vertex", settings, {"targets": [{"backend": "b", "model": model}]})
    )
    assert (await running.chat()).status == 200
    theirs, ours = fake.requests
    assert (ours.path, ours.headers["x-goog-api-key"]) == (theirs.path, "google-key")
    assert "authorization" not in ours.headers
    fake.handler = fails(400, "google-key is wrong")
    assert (await running.chat()).error["message"] == "[redacted] is wrong"


HISTORY = [user("One"), assistant("A"), user("Two"), assistant("B"), user("Three")]


def marked_texts(body):
    blocks = [*body["system"], *(block for turn in body["messages"] for block in turn["content"])]
    marked = [block["text"] for block in blocks if isinstance(block, dict) and "cache_control" in block]
    return marked or [blocks[at - 1]["text"] for at, block in enumerate(blocks) if "cachePoint" in block]


@pytest.mark.parametrize("name", ["anthropic", "bedrock", "vertex-claude"])
@pytest.mark.parametrize(
    ("path", "body", "setting"),
    [
        (
            "/v1/responses",
            {"instructions": "Be brief.", "input": HISTORY, "prompt_cache_key": "thread"},
            False,
        ),
        ("/v1/chat/completions", {"messages": [{"role": "system", "content": "Be brief."}, *HISTORY]}, True),
        ("/v1/messages", {"system": "Be brief.", "messages": HISTORY, "max_tokens": 9}, True),
    ],
)
async def test_claudes_cache_is_used_when_asked_for(backend, gateway, name, path, body, setting):
    fake = await backend(FAMILIES[name].handler)
    config = FAMILIES[name].config(fake.url)
    config["models"]["m"]["cache_prompts"] = setting
    assert (await (await gateway(config)).post(path, {"model": "m", **body})).status == 200
    assert marked_texts(fake.requests[0].json) == ["Be brief.", "Two", "Three"]


@pytest.mark.parametrize("name", ["anthropic", "bedrock"])
async def test_a_clients_own_marks_are_left_as_they_are(backend, gateway, name):
    fake = await backend(FAMILIES[name].handler)
    config = FAMILIES[name].config(fake.url)
    config["models"]["m"]["cache_prompts"] = True
    system = [{"type": "text", "text": "Be brief.", "cache_control": MARK}]
    await (await gateway(config)).post(
        "/v1/messages", {"model": "m", "system": system, "messages": HISTORY, "max_tokens": 9}
    )
    assert marked_texts(fake.requests[0].json) == ["Be brief."]


async def test_a_model_on_converse_that_has_no_cache_is_served_without_marks(backend, gateway):
    refusal = aws.fails(
        403,
        "AccessDeniedException",
        "You invoked an unsupported model or your request did not allow prompt caching.",
    )
    handler = lambda exchange: (refusal if b"cachePoint" in exchange.body else aws.bedrock())(exchange)  # noqa: E731
    _, running = await serve(backend, gateway, "bedrock", handler)
    assert (await running.chat(prompt_cache_key="thread")).status == 200


@pytest.mark.parametrize(
    ("model", "is_marked"), [("anthropic/claude-sonnet-4.5", True), ("qwen/qwen3", False)]
)
async def test_claude_on_openrouter_is_asked_to_cache(backend, gateway, model, is_marked):
    fake = await backend(openai_server)
    running = await gateway(
        one_backend(fake.url, "openrouter", model={"targets": [{"backend": "b", "model": model}]})
    )
    await running.post("/v1/responses", {"model": "m", "input": "Hi", "prompt_cache_key": "thread"})
    assert ("cache_control" in fake.requests[0].json) == is_marked
