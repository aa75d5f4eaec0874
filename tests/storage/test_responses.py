"""Stored responses, on engines that store nothing and on providers that do."""

import itertools
import json

import openai
import pytest
from aiohttp.test_utils import TestServer

from examples import pii_guardrail
from gateway.storage import storage
from tests.support import providers
from tests.support.backend import sse
from tests.support.company import admin, company, create_key, rows
from tests.support.gateway import eventually, one_backend
from tests.support.issuer import Issuer
from tests.support.openai_backend import completion, fails

ANN, BOB = "secret-of-ann", "secret-of-bob"
KEYS = {"ann": {}, "bob": {}}
RESPONSES = "/v1/responses"


@pytest.fixture
def keeping(serve, database):
    return lambda keep="1h", **top: serve(
        **{"keys": KEYS} | top, database={"url": database.url, "keep_responses": keep}
    )


@pytest.fixture
async def provider(backend):
    """It stores responses as OpenAI does, and answers GET, DELETE and cancel."""
    numbers = itertools.count(1)

    async def create(exchange):
        body, number = exchange.json, next(numbers)
        whole = providers.response(body) | {"id": f"resp_{number}", "store": body.get("store", True)}
        whole["output"][0]["id"] = f"msg_{number}"
        whole["output"][0]["content"][0]["text"] = "Ask ann@example.com"
        whole["output"].insert(0, {"type": "reasoning", "id": f"rs_{number}", "summary": []})
        if body.get("background"):
            whole |= {"status": "queued", "output": [], "background": True}
        fake.routes[f"/v1/responses/resp_{number}"] = whole | {"from": "provider"}
        fake.routes[f"/v1/responses/resp_{number}/cancel"] = whole | {"status": "cancelled"}
        ending = sse({"type": "response.completed", "response": whole}, "response.completed")
        await (exchange.stream([ending]) if body.get("stream") else exchange.reply(whole))

    fake = await backend(create)
    return fake


def with_provider(engine, provider, **top):
    """The model `m` is on an engine, and `cloud` on the provider."""
    config = company(engine.url, KEYS, **top)
    config["backends"]["p"] = {"type": "openai", "url": provider.url, "apis": ["responses"]}
    config["models"]["cloud"] = {"targets": ["p"]}
    return config


async def create(running, key=ANN, stream=False, **fields):
    request = {"model": "m", "input": "Hi", **fields}
    responses = running.openai(key).responses
    if not stream:
        return await responses.create(**request)
    return [event async for event in await responses.create(**request, stream=True)][-1].response


async def statuses(running, id, key):
    """Of each way to use a stored response, without changing it."""
    body = {"model": "m", "input": "More", "store": False, "previous_response_id": id}
    return {
        (await running.get(f"{RESPONSES}/{id}", key=key)).status,
        (await running.post(RESPONSES, body, key=key)).status,
    }


def turns(engine):
    return [(each["role"], each["content"]) for each in engine.requests[-1].json["messages"]]


@pytest.mark.parametrize("stream", [False, True])
async def test_a_conversation_goes_on_from_any_gateway_and_can_branch(keeping, engine, stream):
    one, other = await keeping(), await keeping()
    first = await create(one, stream=stream, instructions="Be brief.")
    second = await create(other, stream=stream, input="More", previous_response_id=first.id)
    assert (second.store, second.previous_response_id) == (True, first.id)
    await create(one, input=[{"role": "user", "content": "Go on"}], previous_response_id=second.id)
    said = ("assistant", "Hello there")
    assert turns(engine) == [("user", "Hi"), said, ("user", "More"), said, ("user", "Go on")]
    await create(one, input="Or else", previous_response_id=first.id)
    assert turns(engine) == [("user", "Hi"), said, ("user", "Or else")]
    assert (await other.openai(ANN).responses.retrieve(second.id)).to_dict() == second.to_dict()
    assert {row["route"] for row in await rows(other, "requests")} == {RESPONSES}


async def test_item_references_stand_for_the_items_of_a_tool_call(keeping, engine):
    answer = completion("Let me see.")
    call = {"id": "c1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    answer["choices"][0]["message"]["tool_calls"] = [call]
    engine.handler = answer
    running = await keeping()
    message, called = (await create(running)).output
    result = {"type": "function_call_output", "call_id": "c1", "output": "42"}
    items = [
        {"role": "user", "content": "Hi"},
        {"type": "item_reference", "id": message.id},
        {"id": called.id},
        result,
    ]
    await create(running, input=items)
    assert engine.requests[-1].json["messages"][1:] == [
        {"role": "assistant", "content": "Let me see.", "tool_calls": [call]},
        {"role": "tool", "content": "42", "tool_call_id": "c1"},
    ]
    with pytest.raises(openai.NotFoundError, match=min(message.id, called.id)):
        await create(running, BOB, input=items)


async def test_a_count_includes_the_stored_conversation(keeping, engine):
    running = await keeping()
    count = running.openai(ANN).responses.input_tokens.count
    first = await create(running, input="A long story. " * 100)
    engine.handler = fails(404)
    alone, following = [
        await count(model="m", input="More", previous_response_id=id) for id in (None, first.id)
    ]
    assert following.input_tokens > alone.input_tokens + 300


async def test_it_is_only_for_the_key_that_made_it_and_until_it_is_deleted(keeping):
    running = await keeping()
    first = await create(running)
    second = await create(running, previous_response_id=first.id)
    assert (
        await statuses(running, first.id, BOB)
        == await statuses(running, first.id, "secret-of-manager")
        == {404}
    )
    assert (await running.request("DELETE", f"{RESPONSES}/{first.id}", key=BOB)).status == 404
    assert await statuses(running, first.id, None) == {401}
    with pytest.raises(openai.BadRequestError, match="background"):
        await running.openai(ANN).responses.cancel(first.id)
    assert (await running.get(f"{RESPONSES}/{first.id}?stream=true", key=ANN)).status == 400

    await running.openai(ANN).responses.delete(first.id)
    assert await statuses(running, first.id, ANN) == {404}
    with pytest.raises(openai.NotFoundError):
        await create(running, input=[{"type": "item_reference", "id": first.output[0].id}])
    assert await statuses(running, second.id, ANN) == {200}


async def test_it_follows_a_key_through_a_rotation_but_not_to_a_later_key_of_its_name(keeping):
    running = await keeping()
    secret = await create_key(running, "ci")
    made_at_run_time, made_in_file = (await create(running, secret)).id, (await create(running)).id
    rotated = (await admin(running, "POST", "keys/ci/rotate", {"grace": "0s"}))["key"]
    assert await statuses(running, made_at_run_time, rotated) == {200}
    await admin(running, "DELETE", "keys/ci")
    assert await statuses(running, made_at_run_time, await create_key(running, "ci")) == {404}

    rotating = await keeping(keys={"ann": {"key": [ANN, "new-secret"]}})
    assert await statuses(rotating, made_in_file, "new-secret") == {200}
    assert await statuses(await keeping(keys={"ann": {"key": "new-secret"}}), made_in_file, "new-secret") == {
        404
    }


async def test_each_signed_in_user_has_their_own(keeping, backend):
    issuer = await Issuer().start(backend)
    running = await keeping(oidc=issuer.settings, teams={"search": {}})
    id = (await create(running, issuer.token())).id
    assert await statuses(running, id, issuer.token(jti="a later token")) == {200}
    assert await statuses(running, id, issuer.token(sub="bob")) == {404}


async def test_store_false_stores_nothing(keeping, database):
    running = await keeping()
    answer = await create(running, store=False)
    assert (answer.store, await statuses(running, answer.id, ANN)) == (False, {404})
    assert database.execute("SELECT count(*) FROM responses") == [(0,)]


async def test_it_expires_and_its_rows_are_then_deleted(keeping, database, monkeypatch):
    monkeypatch.setattr(storage, "PRUNE_INTERVAL", 0.05)
    lasting, running = await create(await keeping()), await keeping(0.05)
    answer = await create(running)
    assert answer.store
    counts = "SELECT count(*) FROM responses UNION ALL SELECT count(*) FROM response_items"
    await eventually(lambda: database.execute(counts) == [(1,), (1,)])
    assert (await statuses(running, answer.id, ANN), await statuses(running, lasting.id, ANN)) == (
        {404},
        {200},
    )


@pytest.mark.parametrize("id", ["resp_unknown", "a%00b", "%C3%A9", "x" * 4000, "'%20OR%20''='"])
async def test_an_unknown_id_is_404(keeping, id):
    running = await keeping()
    assert await statuses(running, id, ANN) == {404}
    body = {"model": "m", "input": [{"type": "item_reference", "id": id + "\0"}]}
    assert (await running.post(RESPONSES, body, key=ANN)).status == 404


async def test_a_conversation_is_held_to_max_body(keeping):
    running = await keeping(server={"max_body": "4KiB"})
    first = await create(running, input="a" * 3000)
    many = [{"id": first.output[0].id}] * 50
    for fields in {"input": "a" * 3000, "previous_response_id": first.id}, {"input": many}:
        assert (await running.post(RESPONSES, {"model": "m", **fields}, key=ANN)).status == 413


async def test_a_conversation_above_max_body_is_left_to_its_provider(gateway, engine, provider, database):
    top = {"server": {"max_body": "4KiB"}, "database": {"url": database.url, "keep_responses": "1h"}}
    running = await gateway(with_provider(engine, provider, **top))
    first = await create(running, model="cloud")
    second = await create(running, model="cloud", input=[{"id": first.output[1].id}] * 100)
    await create(running, model="cloud", previous_response_id=second.id)
    assert database.execute("SELECT id FROM responses WHERE conversation IS NOT NULL") == [(first.id,)]


async def test_without_its_database_an_answer_is_served_and_says_that_it_is_not_stored(
    keeping, database, caplog
):
    running = await keeping()
    earlier = await create(running)
    with database.unavailable():
        assert (await create(running)).store is False
        if database.name == "postgresql":
            assert await statuses(running, earlier.id, ANN) == {503}
    assert "could not be stored" in caplog.text


@pytest.mark.parametrize("top", [{}, {"database": None}])
async def test_without_the_setting_each_error_names_it(serve, top):
    running = await serve(keys=KEYS, **top)
    first = await create(running)
    for fields in {"previous_response_id": first.id}, {"input": [{"type": "item_reference", "id": "msg_1"}]}:
        with pytest.raises(openai.BadRequestError, match=r"database\.keep_responses"):
            await create(running, **fields)
    with pytest.raises(openai.NotFoundError, match=r"database\.keep_responses"):
        await running.openai(ANN).responses.retrieve(first.id)


@pytest.mark.parametrize("keep", [None, "1h"])
async def test_a_providers_own_are_relayed_for_their_owner_only(gateway, engine, provider, database, keep):
    running = await gateway(
        with_provider(engine, provider, database={"url": database.url, "keep_responses": keep})
    )
    responses = running.openai(ANN).responses
    first = await create(running, model="cloud", stream=True)
    await create(running, model="cloud", input="More", previous_response_id=first.id)
    assert provider.requests[-1].json == {"model": "cloud", "input": "More", "previous_response_id": first.id}
    assert (await responses.retrieve(first.id)).to_dict()["from"] == "provider"
    waiting = await create(running, model="cloud", background=True)
    assert (await responses.cancel(waiting.id)).status == "cancelled"

    calls = len(provider.requests + provider.lookups)
    assert await statuses(running, first.id, BOB) == {404}
    for method, path in ("POST", f"{waiting.id}/cancel"), ("DELETE", first.id), ("GET", "resp_9"):
        assert (await running.request(method, f"{RESPONSES}/{path}", key=BOB)).status == 404
    assert len(provider.requests + provider.lookups) == calls

    await responses.delete(first.id)
    assert (provider.lookups[-1].method, provider.lookups[-1].path) == ("DELETE", f"{RESPONSES}/{first.id}")
    assert (await running.get(f"{RESPONSES}/{first.id}", key=ANN)).status == 404
    provider.routes[f"{RESPONSES}/{waiting.id}"] = fails(401, "Wrong key sk-12")
    assert (await running.get(f"{RESPONSES}/{waiting.id}", key=ANN)).error["code"] == "backend_auth_failed"


async def test_a_conversation_moves_between_a_provider_and_an_engine(gateway, engine, provider, database):
    running = await gateway(
        with_provider(engine, provider, database={"url": database.url, "keep_responses": "1h"})
    )
    first = await create(running, model="cloud")
    second = await create(running, model="cloud", input="More", previous_response_id=first.id)
    third = await create(running, input="Here", previous_response_id=second.id)
    assert [text for role, text in turns(engine) if role == "user"] == ["Hi", "More", "Here"]
    assert len(turns(engine)) == 5
    last = await create(running, model="cloud", input="Back", previous_response_id=third.id)
    sent = provider.requests[-1]
    assert (len(sent.json["input"]), last.previous_response_id) == (7, third.id)
    assert b"previous_response_id" not in sent.body and b"rs_" not in sent.body

    waiting = await create(running, model="cloud", background=True)
    with pytest.raises(openai.BadRequestError, match="Only its provider"):
        await create(running, previous_response_id=waiting.id)


async def test_only_rewritten_text_is_stored_or_read_back(gateway, engine, provider, database):
    async with TestServer(pii_guardrail.application()) as server:
        guardrails = {"pii": {"url": str(server.make_url("")), "check": ["request", "response"]}}
        config = with_provider(
            engine, provider, guardrails=guardrails, database={"url": database.url, "keep_responses": "1h"}
        )
        config["models"]["cloud"]["guardrails"] = ["pii"]
        running = await gateway(config)
        first = await create(running, model="cloud", input="I am bob@example.com")
        assert (await running.openai(ANN).responses.retrieve(first.id)).output_text == "Ask [EMAIL]"
    ((body, conversation),) = database.execute("SELECT body, conversation FROM responses")
    assert b"example.com" not in bytes(body) + bytes(conversation)
    assert json.loads(bytes(conversation))[0] == {"role": "user", "content": "I am [EMAIL]"}


async def test_a_providers_response_is_still_checked_after_its_model_is_renamed(
    gateway, engine, provider, database
):
    async with TestServer(pii_guardrail.application()) as server:
        guardrails = {"pii": {"url": str(server.make_url("")), "check": ["response"]}}
        config = with_provider(
            engine, provider, guardrails=guardrails, database={"url": database.url, "keep_responses": "1h"}
        )
        config["models"]["cloud"]["guardrails"] = ["pii"]
        first = await create(await gateway(config), model="cloud")
        config["models"]["new"] = config["models"].pop("cloud") | {"aliases": ["cloud"]}
        config["models"]["*"] = {"targets": ["b"]}
        renamed = await gateway(config)
        assert (await renamed.openai(ANN).responses.retrieve(first.id)).output_text == "Ask [EMAIL]"


async def test_anonymous_callers_share_theirs(gateway, engine, tmp_path):
    database = {"url": str(tmp_path / "gateway.db"), "keep_responses": "1h"}
    running = await gateway(
        one_backend(engine.url, "vllm", database=database, server={"allow_anonymous": True})
    )
    assert await statuses(running, (await create(running, "none")).id, None) == {200}
