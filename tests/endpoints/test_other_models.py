"""A model that is named anywhere in a body obeys the key."""

import pytest

from tests.support import anthropic_backend as claude
from tests.support.gateway import one_backend
from tests.support.openai_backend import HI
from tests.support.redis import RedisServer

PLACES = {
    "fallbacks": lambda name: {"fallbacks": [{"model": name}]},
    "fallbacks by name": lambda name: {"fallbacks": [{"m": [name]}]},
    "models": lambda name: {"models": ["m", name]},
    "tools": lambda name: {"tools": [{"type": "advisor_20260301", "name": "advisor", "model": name}]},
    "tools in the input": lambda name: {"input": [{"tools": [{"type": "image_generation", "model": name}]}]},
    "lora_path": lambda name: {"lora_path": name},
}


@pytest.fixture
def serve(backend, gateway):
    async def start(model=None, store=None, **key):
        fake = await backend(claude.message(), {"/v1/messages/count_tokens": None})
        settings = one_backend(
            fake.url, "anthropic", model=model, keys={"k": {"key": "k", **key}}, store=store
        )
        settings["models"]["allowed"] = settings["models"]["m"]
        settings["models"]["other"] = settings["models"]["m"] | {"aliases": ["allowed-alias"]}
        running = await gateway(settings)
        body = {"model": "m", "messages": HI, "max_tokens": 100}
        return fake, lambda fields: running.post("/v1/messages", body | fields, key="k")

    return start


@pytest.mark.parametrize("place", PLACES)
async def test_it_must_be_one_of_the_keys_models(serve, place):
    fake, post = await serve(models=["m", "allowed"])
    refused = await post(PLACES[place]("other"))
    assert (refused.status, fake.requests) == (404, [])
    assert "'other'" in refused.error["message"]
    assert (await post(PLACES[place]("allowed"))).status == 200


@pytest.mark.parametrize(
    ("key", "status"),
    [({"models": ["m", "allowed*"]}, 404), ({"model_limits": {"other": {"concurrent": 1}}}, 400)],
)
async def test_an_alias_is_held_to_the_rules_of_its_model(serve, key, status):
    fake, post = await serve(**key)
    assert ((await post(PLACES["fallbacks"]("allowed-alias"))).status, fake.requests) == (status, [])


async def test_its_tokens_are_reserved_too(serve):
    _, post = await serve(limits={"tokens_per_minute": 1000})
    assert (await post({"fallbacks": [{"model": "other", "max_tokens": 950}]})).status == 400
    answer = await post({"fallbacks": [{"model": "other"}]})
    assert int(answer.headers["x-ratelimit-remaining-tokens"]) < 800


async def test_a_budget_refuses_it_because_its_price_is_unknown(serve, cleanup, tmp_path):
    store = {"url": cleanup.enter_context(RedisServer(tmp_path)).url}
    _, post = await serve({"price": {"input": 1}}, store, budget={"usd": 1})
    refused = await post({"fallbacks": [{"model": "other"}]})
    assert refused.status == 400 and "fallbacks" in refused.error["message"]
    assert (await post({})).status == 200
