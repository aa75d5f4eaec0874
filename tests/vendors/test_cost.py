"""Usage in every dialect, and what it costs."""

import subprocess
import sys
from datetime import UTC, datetime

import genai_prices
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.config.vendors import PRICE_SOURCES
from gateway.core.usage import Usage
from gateway.limits import price_catalog
from gateway.limits.price import cost
from gateway.protocols.openai.usage import read_usage
from tests.support import anthropic_backend as claude
from tests.support import bedrock_backend as aws
from tests.support import gemini_backend as google
from tests.support.backend import free_port, sse
from tests.support.gateway import one_backend, several_backends, write_config
from tests.support.openai_backend import DONE, HI, chunk, completion, fails, says, usage
from tests.support.providers import FAMILIES, serve
from tests.support.redis import RedisServer
from tests.support.serving import logged

ASK = {"model": "m", "max_tokens": 99, "messages": HI}
COST, TOKENS, UNPRICED = (
    "gateway_cost_usd_total",
    "gateway_key_tokens_total",
    "gateway_unpriced_requests_total",
)
MILLION = 10**6


async def tokens(running):
    kinds = ("input", "output", "cached_input", "cache_write", "reasoning")
    return tuple([await running.metric(TOKENS, type=kind) for kind in kinds])


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/messages"])
@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ({"total_tokens": 312, "completion_tokens_details": {"reasoning_tokens": 300}}, (10, 302, 0, 0, 300)),
        ({"total_tokens": 312}, (10, 302, 0, 0, 300)),
        ({"total_tokens": None, "reasoning_tokens": 300}, (10, 302, 0, 0, 300)),
        ({"completion_tokens_details": {"reasoning_tokens": 1}}, (10, 2, 0, 0, 1)),
        ({"prompt_cache_hit_tokens": 8}, (10, 2, 8, 0, 0)),
        ({"cached_tokens": 8}, (10, 2, 8, 0, 0)),
        ({"cache_read_input_tokens": 30, "cache_creation_input_tokens": 20}, (60, 2, 30, 20, 0)),
        ({"total_tokens": 342, "cached_tokens": 30, "reasoning_tokens": 300}, (40, 302, 30, 0, 300)),
        ({"prompt_tokens_details": {"cached_tokens": 9, "cache_write_tokens": 6}}, (10, 2, 4, 6, 0)),
        (
            {"total_tokens": 62, "cache_read_input_tokens": 30, "cache_creation_input_tokens": 20},
            (60, 2, 30, 20, 0),
        ),
    ],
)
async def test_every_dialect_of_usage_adds_up(backend, gateway, path, more, expected):
    running = await gateway(one_backend((await backend(says(used=usage(10, 2) | more))).url))
    await running.post(path, {**ASK, "stream": True})
    assert await tokens(running) == expected


def test_details_are_read_without_a_total():
    read = read_usage(
        {"prompt_tokens": 10, "completion_tokens": 2, "completion_tokens_details": {"reasoning_tokens": 300}}
    )
    assert read.output == 302


@pytest.mark.parametrize("stream", [False, True])
async def test_each_call_whose_model_ran_and_failed_is_charged(backend, gateway, stream):
    failed = {
        "candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL", "content": {"parts": []}}],
        "usageMetadata": {"promptTokenCount": 1000, "thoughtsTokenCount": 100},
    }
    fake, running = await serve(backend, gateway, "gemini", google.gemini(failed), "gemini-2.5-pro")
    assert (await running.chat(stream=stream)).status == 502
    assert (len(fake.requests), await tokens(running)) == (3, (3000, 300, 0, 0, 300))
    bill = genai_prices.calc_price(genai_prices.Usage(input_tokens=3000, output_tokens=300), "gemini-2.5-pro")
    assert await running.metric(COST) == pytest.approx(float(bill.total_price))


async def test_a_failed_converse_stream_is_charged_the_usage_that_follows_its_stop_reason(backend, gateway):
    handler = aws.bedrock(aws.response([{"text": "Yes"}], "malformed_tool_use"))
    _, running = await serve(backend, gateway, "bedrock", handler)
    assert "malformed_tool_use" in (await running.chat(stream=True)).events[-1]["error"]["message"]
    assert await tokens(running) == (40, 30, 25, 5, 0)


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/messages"])
@pytest.mark.parametrize(("asked", "served", "usd"), [("flex", "default", 1.25), ("auto", "priority", 2.5)])
async def test_the_price_is_that_of_the_tier_that_served(backend, gateway, path, asked, served, usd):
    answer = completion(used=usage(MILLION, 1)) | {"model": "gpt-5", "service_tier": served}
    running = await gateway(one_backend((await backend(answer)).url))
    await running.post(path, {**ASK, "service_tier": asked})
    assert await running.metric(COST) == pytest.approx(usd, abs=0.001)


async def test_audio_tokens_have_their_own_price(backend, gateway):
    audio = {"audio_tokens": MILLION}
    used = usage(MILLION, MILLION) | {"prompt_tokens_details": audio, "completion_tokens_details": audio}
    running = await gateway(one_backend((await backend(completion(used=used) | {"model": "gpt-audio"})).url))
    await running.chat()
    assert await running.metric(COST) == pytest.approx(32 + 64)


COUNTS = st.none() | st.integers(0, 30)


@given(st.integers(1, 30), st.integers(0, 30), COUNTS, COUNTS, COUNTS, COUNTS)
def test_the_parts_of_a_prompt_never_overlap(prompt, output, total, cached, written, reasoning):
    details = {"cached_tokens": cached, "cache_write_tokens": written}
    more = {"total_tokens": total, "prompt_tokens_details": details, "reasoning_tokens": reasoning}
    read = read_usage(usage(prompt, output) | more)
    assert (read.cached_input or 0) + (read.cache_write or 0) <= read.input
    assert total is None or read.total == max(total, prompt + output)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/messages"])
@pytest.mark.parametrize("place", ["choice", "x_groq"])
async def test_usage_is_found_in_odd_places(backend, gateway, place, path, stream):
    whole = completion()
    used = {"usage": whole.pop("usage") | usage(70, 50)}
    whole["choices"][0] |= used if place == "choice" else {}
    whole |= {"x_groq": used} if place == "x_groq" else {}
    events = [chunk(content="Hi"), sse(whole | {"choices": [whole["choices"][0] | {"message": None}]}), DONE]
    fake = await backend(lambda exchange: exchange.stream(events) if stream else exchange.reply(whole))
    running = await gateway(one_backend(fake.url))
    await running.post(path, {**ASK, "stream": stream})
    assert (await tokens(running))[:2] == (70, 50)
    assert await running.metric("gateway_key_estimated_tokens_total") == 0


def claude_using(model=claude.MODEL, **used):
    whole = claude.message(usage={"input_tokens": 0, "output_tokens": 0, **used}) | {"model": model}
    return lambda exchange: (
        exchange.stream(claude.events(whole)) if exchange.json.get("stream") else exchange.reply(whole)
    )


FOR_AN_HOUR = {
    "anthropic": claude_using(
        cache_creation_input_tokens=MILLION, cache_creation={"ephemeral_1h_input_tokens": MILLION}
    ),
    "bedrock": lambda exchange: exchange.reply(
        aws.response([{"text": "Hi"}])
        | {
            "usage": {
                "inputTokens": 0,
                "cacheWriteInputTokens": MILLION,
                "cacheDetails": [{"ttl": "1h", "inputTokens": MILLION}],
            }
        }
    ),
}


@pytest.mark.parametrize("name", FOR_AN_HOUR)
@pytest.mark.parametrize(("price", "usd"), [({"cache_write": 5}, 8), ({"cache_write_1h": 7}, 7)])
async def test_a_write_for_an_hour_costs_twice_the_input_unless_configured(
    backend, gateway, name, price, usd
):
    config = FAMILIES[name].config((await backend(FOR_AN_HOUR[name])).url)
    config["models"]["m"]["price"] = {"input": 4, **price}
    running = await gateway(config)
    await running.post("/v1/messages", ASK)
    assert await running.metric(COST) == usd


@pytest.mark.parametrize(
    ("model", "prompt", "usd_per_million"),
    [
        ("claude-haiku-4-5-20251001", 1000, 1),
        ("claude-opus-4-5", 1000, 5),
        ("claude-sonnet-4-5", 200_000, 3),
        ("claude-sonnet-4-5", 200_001, 6),
    ],
)
async def test_each_model_and_length_has_its_own_price_by_the_model_that_answered(
    backend, gateway, model, prompt, usd_per_million
):
    fake = await backend(claude_using(model, input_tokens=prompt))
    running = await gateway(
        {**one_backend(fake.url, "anthropic"), "models": {"claude-*": {"targets": ["b"]}}}
    )
    await running.post("/v1/messages", {**ASK, "model": "claude-opus-4-1"})
    assert await running.metric(COST) == pytest.approx(prompt * usd_per_million / MILLION, abs=1e-3)


async def test_a_faster_tier_costs_what_it_does(backend, gateway):
    running = await gateway(
        one_backend((await backend(completion(used=usage(MILLION, 1)) | {"model": "gpt-5"})).url)
    )
    await running.chat(service_tier="priority")
    assert await running.metric(COST) == pytest.approx(2.5, abs=1e-3)


@pytest.mark.parametrize("provider", sorted(set(PRICE_SOURCES.values())))
def test_the_cost_of_every_listed_model_is_the_librarys(provider):
    period, compared = 2_000_000, 0
    now = datetime.fromtimestamp(period * price_catalog.PERIOD, UTC)
    for model in price_catalog._provider(provider).models[:150]:
        name = f"accounts/fireworks/models/{model.id}" if provider == "fireworks" else model.id
        for prompt in (1000, 300_000):
            tiers = price_catalog.find_tiers(provider, name, period, ())
            if rates := next((rates for start, rates in tiers.items() if prompt > start), None):
                used = genai_prices.Usage(
                    input_tokens=prompt, cache_read_tokens=500, cache_write_tokens=100, output_tokens=70
                )
                theirs = genai_prices.calc_price(
                    used, name, provider_id=provider, genai_request_timestamp=now
                )
                assert cost(rates, Usage(prompt, 70, 500, 100)) == pytest.approx(float(theirs.total_price)), (
                    model.id
                )
                compared += 1
    assert compared


async def test_what_has_no_price_is_reported_as_unpriced(backend, gateway_process):
    first, second = await backend(fails(503)), await backend(says())
    running = await gateway_process(
        several_backends([(first, {}), (second, {"priority": 1})], "vllm", {"price": {"input": 1}})
    )
    await running.chat()
    await logged(running, '"unpriced":true')
    assert "cost_usd" not in running.log.read_text()
    assert await running.metric(UNPRICED, key="anonymous", model="m") == 1


@pytest.fixture
def budgeted(gateway, tmp_path):
    with RedisServer(tmp_path) as redis:
        yield lambda config, usd=1: gateway(
            config
            | {
                "store": {"url": redis.url},
                "keys": {"ann": {"key": "a", "budget": {"usd": usd}}, "bob": {"key": "b"}},
            }
        )


async def test_a_key_with_a_budget_is_never_sent_where_there_is_no_price(backend, budgeted):
    fake = await backend(says())
    config = several_backends([(fake, {"model": "home-made"}), (fake, {"priority": 1})])
    config["models"] = {"*": config["models"]["m"]}
    running = await budgeted(config)
    served = [(await running.chat(key, model="gpt-4o")).headers["x-gateway-backend"] for key in "ab"]
    refused = await running.chat("a", model="another")
    assert (served, refused.status, len(fake.requests)) == (["b", "a"], 400, 2)
    assert "no price for 'home-made' on the backend 'a'" in refused.error["message"]


@pytest.mark.parametrize(("mark", "status"), [({}, 200), ({"ttl": "1h"}, 429)])
async def test_the_price_of_an_hour_is_reserved_only_by_a_request_that_asks_for_it(
    backend, budgeted, mark, status
):
    config = FAMILIES["anthropic"].config((await backend(FAMILIES["anthropic"].handler)).url)
    config["models"]["m"]["price"] = {"input": 20_000}
    body = {**ASK, "cache_control": {"type": "ephemeral", **mark}}
    assert (await (await budgeted(config)).post("/v1/messages", body, key="a")).status == status


async def test_a_keys_series_begin_at_zero_before_its_first_request(backend, gateway):
    keys = {"ann": {"key": "a", "admin": True}, "bob": {"key": "b", "models": []}}
    config = one_backend((await backend()).url, "vllm", model={"price": {"input": 1}}, keys=keys)
    config["models"]["free"] = {"targets": ["b"]}
    text = (await (await gateway(config)).get("/metrics", key="a")).body.decode()
    assert [line for line in text.splitlines() if line.startswith(COST)] == [
        COST + '{key="ann",model="m"} 0.0'
    ]
    assert TOKENS + '{key="ann",model="free",type="output"} 0.0' in text


def test_the_catalogue_is_not_loaded_at_the_start(tmp_path):
    path = write_config(tmp_path / "gateway.yaml", one_backend(f"http://127.0.0.1:{free_port()}", "groq"))
    script = f"""
import asyncio, pathlib, sys
from gateway.cli.local_pipeline import local_pipeline
from gateway.config.loading import load_config
async def main():
    async with local_pipeline(load_config(pathlib.Path({str(path)!r}))):
        print("genai_prices" in sys.modules)
asyncio.run(main())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
