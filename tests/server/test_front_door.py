"""The addresses and names that clients already use, web pages, TLS and load balancers."""

import asyncio
import ssl
from ipaddress import ip_address, ip_network

import aiohttp
import openai
import pytest
import trustme
from hypothesis import given
from hypothesis import strategies as st

from gateway.config.loading import ConfigError, build_config
from gateway.core.errors import SetupError
from gateway.server import tls
from gateway.server.forwarded import client_address
from tests.support import anthropic_backend as claude
from tests.support.gateway import eventually, one_backend
from tests.support.openai_backend import HI, completion, fails, says, usage
from tests.support.providers import openai_server
from tests.support.serving import logged

KEY, PAGE = "a-clients-secret", "https://app.example"
KEYS = {"app": {"key": KEY}}


def generations(fake):
    return [each for each in fake.requests if each.path.endswith("/completions")]


@pytest.mark.parametrize("prefix", ["", "/openai/v1"])
async def test_a_base_url_needs_no_v1(backend, gateway, prefix):
    running = await gateway(one_backend((await backend(openai_server)).url))
    async with openai.AsyncOpenAI(base_url=running.url + prefix, api_key="none") as client:
        assert (await client.chat.completions.create(model="m", messages=HI)).choices
        assert (await client.responses.create(model="m", input="Hi")).output
        assert [model.id async for model in client.models.list()] == ["m"]


@pytest.mark.parametrize(("deployment", "model"), [(None, "m"), ("m", "ignored")])
async def test_azures_client_works_with_its_endpoint_and_key_changed(backend, gateway, deployment, model):
    fake = await backend(openai_server)
    running = await gateway(one_backend(fake.url, keys=KEYS))
    options = {"api_version": "2025-04-01-preview", "azure_deployment": deployment}
    async with openai.AsyncAzureOpenAI(azure_endpoint=running.url, api_key=KEY, **options) as client:
        assert [
            chunk
            async for chunk in await client.chat.completions.create(model=model, messages=HI, stream=True)
        ]
        assert fake.requests[-1].json["model"] == "m" and KEY not in str(fake.requests[-1].headers)
        assert (await client.responses.create(model="m", input="Hi")).output
    path, body = "/openai/deployments/m/chat/completions", {"messages": HI}
    assert [(await running.post(path, body, headers={"api-key": key})).status for key in (KEY, "no")] == [
        200,
        401,
    ]


async def test_an_alias_is_the_model_for_permissions_limits_and_the_backend(backend, gateway):
    fake = await backend(says())
    keys = {"app": {"key": KEY, "models": ["m"], "model_limits": {"m": {"requests_per_minute": 2}}}}
    running = await gateway(one_backend(fake.url, model={"aliases": ["old"]}, keys=keys, default_model="old"))
    assert [(await running.chat(KEY, model=name)).status for name in ("old", None, "m")] == [200, 200, 429]
    assert [each.json["model"] for each in fake.requests] == ["m", "m"]
    assert [model.id async for model in running.openai(KEY).models.list()] == ["m", "old"]
    assert (await running.openai(KEY).models.retrieve("old")).id == "old"


async def test_fallbacks_follow_in_order_as_far_as_the_caller_may_use_them(backend, gateway):
    fake = await backend(fails(503))
    config = one_backend(fake.url, model={"fallbacks": ["second", "vendor/big"], "attempts": 4})
    config["models"] |= {
        "next": {
            "aliases": ["second"],
            "fallbacks": ["last"],
            "targets": [{"backend": "b", "when": {"keys": ["all"]}}],
        },
        "vendor/*": {"targets": [{"backend": "b", "model": "org/*", "priority": -5}]},
        "last": {"targets": ["b"]},
    }
    config["keys"] = {"all": {"key": KEY}, "few": {"key": "few", "models": ["m", "last"]}}
    for key, expected in (KEY, ["m", "next", "org/big", "last"]), ("few", ["m", "last"]):
        fake.requests.clear()
        await (await gateway(config)).chat(key)
        assert list(dict.fromkeys(each.json["model"] for each in fake.requests)) == expected


@pytest.mark.parametrize("limit", [{"requests_per_minute": 1}, {"tokens_per_minute": 20}])
async def test_a_fallback_is_held_to_the_callers_limits_on_it(backend, gateway, limit):
    async def handler(exchange):
        await (fails(500) if exchange.json["model"] == "m" else says(used=usage(30, 2)))(exchange)

    fake = await backend(handler)
    config = one_backend(fake.url, model={"fallbacks": ["next", "last"], "attempts": 3})
    config["models"] |= {"next": {"targets": ["b"], "context_window": 9000}, "last": {"targets": ["b"]}}
    config["keys"] = {"k": {"key": KEY, "model_limits": {"next": limit, "*": {"concurrent": 1}}}}
    running = await gateway(config)
    assert [(await running.chat(KEY, max_tokens=2)).status for _ in range(3)] == [200] * 3
    assert [each.json["model"] for each in generations(fake)] == ["m", "next", "m", "last", "m", "last"]
    assert "max_model_len" not in (await running.get("/v1/models/m", key=KEY)).json


def with_two_fallbacks(url, limits, **backend):
    config = one_backend(url, backend=backend, model={"fallbacks": ["next", "last"]})
    config["models"] |= {"next": {"targets": ["b"]}, "last": {"targets": ["b"]}}
    return config | {"keys": {"k": {"key": KEY, "model_limits": limits}}}


def serves_only(model):
    return lambda exchange: (says() if exchange.json["model"] == model else fails(500))(exchange)


@pytest.mark.parametrize("queued", [{}, {"max_concurrent": 1}])
@pytest.mark.parametrize("max_tokens", [100, 5000], ids=["it fails", "the request exceeds its limit"])
async def test_the_limits_on_a_fallback_that_did_not_answer_are_left_alone(
    backend, gateway, queued, max_tokens
):
    limits = {"next": {"tokens_per_minute": 1000, "concurrent": 1}, "last": {"tokens_per_minute": 9000}}
    running = await gateway(with_two_fallbacks((await backend(serves_only("last"))).url, limits, **queued))
    answer = await running.chat(KEY, max_tokens=max_tokens)
    assert (answer.status, answer.headers["x-ratelimit-limit-tokens"]) == (200, "9000")
    left = [each["remaining"] for each in (await running.get("/v1/usage", key=KEY)).json["limits"]]
    assert left == [1000, 1, 9000 - 11]


async def test_a_fallback_that_goes_first_is_skipped_when_its_limit_is_too_small(backend, gateway):
    fake = await backend(says())
    config = with_two_fallbacks(fake.url, {"next": {"tokens_per_minute": 1000}})
    config["backends"]["drained"] = config["backends"]["b"] | {"drain": True}
    config["models"]["m"]["targets"] = ["drained"]
    assert (await (await gateway(config)).chat(KEY, max_tokens=5000)).status == 200
    assert [each.json["model"] for each in generations(fake)] == ["last"]


async def test_a_token_limit_on_one_fallback_does_not_bar_background_responses_from_the_next(
    backend, gateway
):
    fake = await backend(openai_server)
    config = with_two_fallbacks(fake.url, {"next": {"tokens_per_minute": 1000}}, apis=["responses"])
    config["backends"]["drained"] = config["backends"]["b"] | {"drain": True}
    config["models"]["m"]["targets"] = ["drained"]
    body = {"model": "m", "input": "Hi", "background": True}
    assert (await (await gateway(config)).post("/v1/responses", body, key=KEY)).status == 200
    assert fake.requests[-1].json["model"] == "last"


async def test_a_request_that_spilled_and_came_back_leaves_the_fallbacks_limits_alone(backend, gateway):
    released = {"m": asyncio.Event(), "next": asyncio.Event()}

    async def handler(exchange):
        if exchange in generations(fake):
            await released[exchange.json["model"]].wait()
        await says()(exchange)

    fake = await backend(handler)
    config = with_two_fallbacks(fake.url, {"next": {"tokens_per_minute": 1000}}, max_concurrent=1)
    config["backends"]["own"] = dict(config["backends"]["b"])
    config["models"]["m"] = {"targets": ["own"], "fallbacks": ["next"], "queue": {"spill_after": 0}}
    config["keys"]["other"] = {"key": "other"}
    running = await gateway(config)

    async def tokens_left():
        return (await running.get("/v1/usage", key=KEY)).json["limits"][0]["remaining"]

    async def has_spilled():
        return await tokens_left() < 1000

    busy = [asyncio.create_task(running.chat("other", model=name)) for name in released]
    await eventually(lambda: len(generations(fake)) == 2)
    waiting = asyncio.create_task(running.chat(KEY, max_tokens=100))
    await eventually(has_spilled)
    released["m"].set()
    assert ((await waiting).headers["x-gateway-backend"], await tokens_left()) == ("own", 1000)
    released["next"].set()
    await asyncio.gather(*busy)


async def test_a_fallback_that_ran_and_failed_is_charged_its_own_tokens(backend, gateway):
    broken = completion(used=usage(30, 2))
    broken["choices"][0]["finish_reason"] = "network_error"

    def handler(exchange):
        return exchange.reply(broken) if exchange.json["model"] == "next" else serves_only("last")(exchange)

    limits = {"next": {"tokens_per_minute": 1000}}
    running = await gateway(with_two_fallbacks((await backend(handler)).url, limits))
    body = {"model": "m", "messages": HI, "max_tokens": 100}
    assert (await running.post("/v1/messages", body, key=KEY)).status == 200
    assert (await running.get("/v1/usage", key=KEY)).json["limits"][0]["remaining"] == 1000 - 32


@pytest.mark.parametrize("model", ["m", "next"], ids=["on the first model", "on the fallback"])
async def test_a_fallback_is_clamped_and_cached_if_either_model_asks(backend, gateway, model):
    failing, fake = await backend(fails(500)), await backend(claude.message())
    config = one_backend(failing.url, model={"fallbacks": ["next"]})
    config["backends"]["claude"] = {"type": "anthropic", "url": fake.url}
    config["models"]["next"] = {"targets": ["claude"], "max_output_tokens": 100}
    config["models"][model] |= {"clamp_max_tokens": True, "cache_prompts": True}
    assert (await (await gateway(config)).chat(max_tokens=32_000)).headers["x-gateway-max-tokens"] == "100"
    assert fake.requests[-1].json["max_tokens"] == 100 and b"cache_control" in fake.requests[-1].body
    assert failing.requests[-1].json["max_tokens"] == 32_000


async def test_a_fallback_is_clamped_to_its_own_window(backend, gateway):
    fake = await backend(serves_only("next"), {"/tokenize": {"count": 4, "tokens": [1, 2, 3, 4]}})
    config = one_backend(fake.url, "vllm", model={"fallbacks": ["next"]})
    config["models"]["next"] = {"targets": ["b"], "context_window": 100, "clamp_max_tokens": True}
    assert (await (await gateway(config)).chat(max_tokens=500)).status == 200
    assert [each.json["max_tokens"] for each in generations(fake)] == [500, 96]


async def test_a_star_in_a_targets_model_is_what_the_pattern_matched(backend, gateway):
    fake = await backend(says())
    models = {"groq/*": {"targets": [{"backend": "b", "model": "*"}]}}
    await (await gateway(one_backend(fake.url, models=models))).chat(model="groq/meta/llama")
    assert fake.requests[-1].json["model"] == "meta/llama"


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"model": {"fallbacks": ["m"]}}, "cycle"),
        ({"models": {a: {"targets": ["b"], "fallbacks": [b]} for a, b in ("xy", "yz", "zy")}}, "cycle"),
        ({"model": {"fallbacks": ["n"]}}, "matches no model"),
        ({"model": {"aliases": ["m"]}}, "already names"),
        ({"model": {"aliases": ["m*"]}}, "pattern"),
        ({"model": {"aliases": ["n"]}, "teams": {"t": {"models": ["n"]}}}, "'n' is an alias. Write 'm'"),
        ({"model": {"aliases": ["n"]}, "teams": {"t": {"model_limits": {"n": {}}}}}, "is an alias"),
        ({"server": {"cors_origins": ["*"]}}, "needs `keys`"),
        ({"server": {"cors_origins": ["app.example"]}}, "an origin"),
        ({"server": {"trusted_proxies": ["proxy"]}}, "IP address"),
        ({"server": {"tls": {"cert": "absent", "key": "absent"}}}, "server.tls.cert: there is no such file"),
    ],
)
def test_a_mistake_is_named(settings, words):
    with pytest.raises(ConfigError, match=words):
        build_config(one_backend("http://127.0.0.1:1", **settings))


@pytest.mark.parametrize("keys", [{}, KEYS])
async def test_a_listed_page_may_read_answers_streams_and_errors(backend, gateway, keys):
    server = {"cors_origins": ["HTTPS://App.Example:443/"]}
    running = await gateway(one_backend((await backend(says())).url, server=server, keys=keys))
    page = {"origin": PAGE, "access-control-request-headers": "authorization, x-stainless-os"}
    preflight = await running.request("OPTIONS", "/v1/chat/completions", headers=page)
    assert preflight.headers["access-control-allow-headers"] == "authorization, x-stainless-os"
    answers = [await running.chat(KEY, page, **fields) for fields in ({}, {"stream": True}, {"model": "n"})]
    answers += [preflight, await running.get("/v1/models/n", key=KEY, headers=page)]
    for method, path in ("OPTIONS", "/v1/nothing"), ("POST", "/v1/nothing"), ("GET", "/v1/messages"):
        answers.append(await running.request(method, path, key=KEY, headers=page))
    assert [answer.status for answer in answers] == [200, 200, 404, 204, 404, 204, 404, 405]
    assert {answer.headers["access-control-allow-origin"] for answer in answers} == {PAGE}

    other = {"origin": f"{PAGE}.evil.example"}
    refused = [
        await running.request("OPTIONS", "/v1/messages", headers=other),
        await running.chat(KEY, other),
    ]
    refused.append(await running.get("/metrics", key=KEY, headers=page))
    assert refused[0].status == 403 and not any(
        "access-control-allow-origin" in each.headers for each in refused
    )


async def test_tls_follows_a_renewal_and_survives_a_broken_one(
    backend, gateway, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(tls, "POLL_INTERVAL", 0.02)
    pem, (first, second) = tmp_path / "server.pem", (trustme.CA(), trustme.CA())
    config = one_backend((await backend(says())).url, server={"tls": {"cert": pem.name, "key": pem.name}})
    pem.write_text("not a certificate")
    with pytest.raises(SetupError, match="PEM"):
        await gateway(config)
    first.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    running = await gateway(config)

    async def is_served(authority):
        authority.configure_trust(context := ssl.create_default_context())
        url, body = (
            running.url.replace("http", "https") + "/v1/chat/completions",
            {"messages": HI, "stream": True},
        )
        try:
            async with (
                aiohttp.ClientSession() as session,
                session.post(url, json=body, ssl=context) as answer,
            ):
                return b"[DONE]" in await answer.read()
        except aiohttp.ClientConnectorCertificateError:
            return False

    with pytest.raises(aiohttp.ClientError):
        await running.chat()
    pem.write_text("half")
    await eventually(lambda: "last good certificate" in caplog.text)
    assert await asyncio.gather(is_served(first), is_served(second)) == [True, False]
    second.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    await eventually(lambda: is_served(second))


async def test_the_log_names_the_client_behind_a_trusted_proxy(backend, gateway_process):
    server = {"trusted_proxies": ["127.0.0.1", "10.0.0.0/8"]}
    running = await gateway_process(one_backend((await backend(says())).url, server=server))
    await running.chat(headers={"x-forwarded-for": "1.1.1.1, 203.0.113.7:5000, 10.1.2.3"})
    await logged(running, '"client":"203.0.113.7"')


@given(st.text() | st.from_regex(r"[0-9a-f:.,%\[\] ]*", fullmatch=True))
def test_a_client_cannot_choose_its_address(forged):
    trusted = [ip_network("10.0.0.0/8")]
    assert client_address("::ffff:10.0.0.1", [forged, "203.0.113.7"], trusted) == "203.0.113.7"
    assert client_address("203.0.113.7", [forged], trusted) == "203.0.113.7"
    assert ip_address(client_address("10.0.0.1", [forged], trusted))
