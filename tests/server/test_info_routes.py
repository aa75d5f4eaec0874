"""Which keys may read the model list and the metrics."""

import aiohttp
import openai
import pytest

from tests.support.backend import free_port
from tests.support.gateway import one_backend
from tests.support.openai_backend import says

KEYS = {"team": {"key": "team-key", "models": ["m", "org/*"]}, "ops": {"key": "ops-key", "admin": True}}


@pytest.fixture
async def keyed(backend, gateway):
    config = one_backend((await backend(says())).url, model={"context_window": 4096}, keys=KEYS)
    config["models"] |= {"secret": {"targets": ["b"]}, "org/*": {"targets": ["b"]}}
    return await gateway(config)


async def test_a_key_sees_and_uses_only_its_models(keyed):
    client = keyed.openai("team-key")
    assert [(model.id, model.max_model_len) async for model in client.models.list()] == [("m", 4096)]
    assert [model.id async for model in keyed.anthropic("ops-key").models.list()] == ["m", "secret"]
    assert (await client.models.retrieve("org/any")).id == "org/any"
    with pytest.raises(openai.NotFoundError):
        await client.models.retrieve("secret")
    assert (await keyed.chat("team-key", model="secret")).error["code"] == "model_not_found"
    assert (await keyed.chat("ops-key", model="secret")).status == 200


@pytest.mark.parametrize(
    ("path", "statuses"),
    [
        ("/health", [200, 200, 200]),
        ("/ready", [200, 200, 200]),
        ("/v1/models", [401, 200, 200]),
        ("/metrics", [401, 403, 200]),
    ],
)
async def test_what_each_route_asks_of_a_key(keyed, path, statuses):
    answers = [await keyed.get(path, key=key) for key in (None, "team-key", "ops-key")]
    assert [answer.status for answer in answers] == statuses
    assert all(answer.headers["x-request-id"] for answer in answers)


async def test_an_admin_port_takes_the_metrics_and_needs_no_key(backend, gateway):
    port = free_port()
    running = await gateway(
        one_backend((await backend()).url, keys={"ops": KEYS["ops"]}, server={"admin_port": port})
    )
    assert (await running.get("/metrics", key="ops-key")).status == 404
    async with aiohttp.ClientSession(f"http://127.0.0.1:{port}") as admin:
        assert "gateway_backend_up" in await (await admin.get("/metrics")).text()
        assert (await admin.post("/v1/chat/completions", json={})).status == 404
