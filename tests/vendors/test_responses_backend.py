"""Models that are served in only one of OpenAI's two APIs, and responses that an account has stored."""

import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.protocols.answers import answer_from
from gateway.protocols.responses.answer_reader import ResponseReader, read_answer
from gateway.wire.sse import SseFramer
from tests.support import providers
from tests.support.anthropic_backend import FINAL_TEXT
from tests.support.backend import sse
from tests.support.clients import CONVERSATIONS
from tests.support.gateway import one_backend, several_backends
from tests.support.openai_backend import HI, fails
from tests.support.providers import openai_server, responses_only, serve
from tests.support.scheduling import user

ASK = {"model": "m", "max_tokens": 99, "messages": HI}
RESPONSES = "/v1/responses"


def paths(fake):
    return [sent.path.rpartition("/")[2] for sent in fake.requests]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("client", ["chat", "messages"])
async def test_it_is_learned_that_a_model_has_only_responses(backend, gateway, client, stream):
    fake = await backend(responses_only)
    conversation = CONVERSATIONS[client](
        await gateway(one_backend(fake.url)), "Hi", stream=stream, tools=True
    )
    conversation.add_results([(call[0], "Sunny") for call in (await conversation.turn()).calls])
    assert (await conversation.turn()).text == FINAL_TEXT
    assert paths(fake) == ["completions", "responses", "responses"]
    sent = fake.requests[-1].json
    kinds = [item.get("type") or item["role"] for item in sent["input"]]
    assert (sent["store"], kinds[:4]) == (False, ["user", "reasoning", "assistant", "function_call"])


async def test_what_is_learned_is_about_one_model(backend, gateway):
    fake = await backend(
        lambda exchange: (responses_only if "pro" in exchange.json["model"] else openai_server)(exchange)
    )
    running = await gateway({**one_backend(fake.url), "models": {"*": {"targets": ["b"]}}})
    assert [(await running.chat(model=name)).status for name in ("pro", "mini", "pro")] == [200] * 3
    assert paths(fake) == ["completions", "responses", "completions", "responses"]
    assert (await running.chat(model="pro", n=2)).error["code"] == "unsupported"


async def test_configured_apis_are_never_left(backend, gateway):
    fake = await backend(responses_only)
    running = await gateway(one_backend(fake.url, backend={"apis": ["Chat"]}))
    assert (await running.post(RESPONSES, {"model": "m", "input": "Hi"})).status == 404
    assert paths(fake) == ["completions"]


async def test_a_clients_missing_item_does_not_teach_that_there_are_no_responses(backend, gateway):
    fake = await backend(openai_server, {RESPONSES: fails(404, "Item with id 'rs_1' not found.")})
    body = {"model": "m", "input": [{"type": "reasoning", "id": "rs_1", "summary": []}, user("Hi")]}
    assert (await (await gateway(one_backend(fake.url))).post(RESPONSES, body)).status == 404
    assert paths(fake) == ["responses"]


async def test_tools_with_reasoning_go_to_responses_where_chat_refuses_them(backend, gateway):
    def handle(exchange):
        refusal = fails(
            400, "Function tools with reasoning_effort are not supported. Please use /v1/responses instead."
        )
        return (refusal if {"tools", "messages"} <= exchange.json.keys() else openai_server)(exchange)

    fake, running = await serve(backend, gateway, "azure", handle)
    for tools in ([{"name": "f", "input_schema": {"type": "object"}}],) * 2 + ([],):
        await running.post("/v1/messages", {**ASK, "tools": tools, "output_config": {"effort": "xhigh"}})
    assert paths(fake) == ["completions", "responses", "responses", "completions"]
    assert fake.requests[2].json["reasoning"] == {"effort": "xhigh", "summary": "auto"}


async def test_every_kind_of_content_and_setting_is_carried(backend, gateway):
    fake, running = await serve(backend, gateway, "responses")
    parts = [
        {"type": "text", "text": "See"},
        {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}},
        {"type": "file", "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,aGk="}},
    ]
    settings = {"temperature": 0.5, "user": "ann", "prompt_cache_key": "k", "parallel_tool_calls": False}
    answer = await running.chat(
        messages=[{"role": "system", "content": "Be brief."}, user(parts)],
        tools=[{"type": "function", "function": {"name": "f"}}],
        tool_choice={"type": "function", "function": {"name": "f"}},
        response_format={"type": "json_schema", "json_schema": {"name": "a", "schema": {"type": "object"}}},
        max_tokens=1,
        **settings,
    )
    sent = fake.requests[0].json
    assert answer.status == 200 and settings.items() <= sent.items()
    assert [part["type"] for part in sent["input"][0]["content"]] == [
        "input_text",
        "input_image",
        "input_file",
    ]
    assert (sent["instructions"], sent["tools"][0]["strict"], sent["max_output_tokens"]) == (
        "Be brief.",
        False,
        16,
    )
    assert (sent["tool_choice"]["name"], sent["text"]["format"]["name"]) == ("f", "a")


async def test_a_messages_client_gets_the_providers_count_in_its_own_shape(backend, gateway):
    fake, running = await serve(
        backend, gateway, "responses", {"object": "response.input_tokens", "input_tokens": 7}
    )
    assert (await running.post("/v1/messages/count_tokens", ASK)).json == {"input_tokens": 7}
    assert fake.requests[0].json.keys() == {"model", "input"}


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ({"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}, "max_tokens"),
        ({"status": "incomplete", "incomplete_details": {"reason": "content_filter"}}, "refusal"),
        ({"status": "incomplete"}, "max_tokens"),
        ({"status": "cancelled"}, None),
        ({"status": "failed", "error": {"code": "server_error", "message": "No"}}, None),
    ],
)
async def test_an_unfinished_response_is_no_ordinary_end(backend, gateway, ending, expected):
    _, running = await serve(backend, gateway, "responses", providers.response({"input": "Hi"}) | ending)
    assert (await running.post("/v1/messages", ASK)).json.get("stop_reason") == expected


WHOLE = providers.response({"input": "Hi", "tools": [1]})
EVENTS = providers.response_events(WHOLE)


@given(st.lists(st.booleans(), min_size=3, max_size=3), st.integers(1, 400))
def test_a_stream_gives_the_plain_answer_whichever_steps_it_skips(skips, size):
    skipped = list(itertools.compress([b".delta", b".done", b".created"], skips))
    data = b"".join(event for event in EVENTS if not any(name in event.split(b"\n")[0] for name in skipped))
    framer, reader = SseFramer(), ResponseReader("m", False)
    frames = [
        frame for start in range(0, len(data), size) for frame in framer.feed(data[start : start + size])
    ]
    streamed, plain = (
        answer_from(event for frame in frames for event in reader.read(frame)),
        read_answer(WHOLE, "m", False),
    )
    assert (sorted(map(repr, streamed.parts)), streamed.finish) == (
        sorted(map(repr, plain.parts)),
        plain.finish,
    )


def account(name):
    """It knows only the ids that it issued."""
    numbers = itertools.count()

    async def handle(exchange):
        previous = exchange.json.get("previous_response_id")
        if previous and not previous.startswith(f"resp_{name}"):
            error = {
                "message": f"Previous response with id '{previous}' not found.",
                "param": "previous_response_id",
            }
            await exchange.reply({"error": error | {"code": "previous_response_not_found"}}, 400)
            return
        whole = providers.response(exchange.json) | {"id": f"resp_{name}{next(numbers)}"}
        ending = sse({"type": "response.completed", "response": whole}, "response.completed")
        await (exchange.stream([ending]) if exchange.json.get("stream") else exchange.reply(whole))

    return handle


@pytest.fixture
async def accounts(backend):
    return [await backend(account(name)) for name in "abcde"]


@pytest.mark.parametrize("stream", [False, True])
async def test_a_follow_up_goes_straight_to_the_account_that_issued_its_id(gateway, accounts, stream):
    running = await gateway(several_backends([(each, {}) for each in accounts]))
    for _ in range(10):
        first = await running.post(RESPONSES, {"model": "m", "input": "Hi", "stream": stream})
        id = (first.events[0]["response"] if stream else first.json)["id"]
        second = await running.post(RESPONSES, {"model": "m", "input": "More", "previous_response_id": id})
        assert (second.status, second.headers["x-gateway-backend"]) == (200, id[5])
    assert sum(len(each.requests) for each in accounts) == 20


async def test_an_id_from_another_process_is_looked_for_in_every_account(gateway, accounts):
    running = await gateway(several_backends([(each, {"priority": at}) for at, each in enumerate(accounts)]))
    found, lost = [
        await running.post(RESPONSES, {"model": "m", "input": "More", "previous_response_id": id})
        for id in ("resp_e7", "resp_z7")
    ]
    assert (found.status, lost.status, lost.error["code"]) == (200, 400, "previous_response_not_found")
    assert [len(each.requests) for each in accounts] == [2] * 5


async def test_a_follow_up_to_the_gateways_own_id_never_leaves_for_the_cloud(backend, gateway):
    engine, cloud = await backend(openai_server), await backend(openai_server)
    config = several_backends([(engine, {}), (cloud, {"priority": 1})])
    config["backends"]["a"]["type"] = "vllm"
    id = (await (await gateway(config)).post(RESPONSES, {"model": "m", "input": "Hi"})).json["id"]
    answer = await (await gateway(config)).post(
        RESPONSES, {"model": "m", "input": "A secret", "previous_response_id": id}
    )
    assert (answer.status, answer.error["param"], cloud.requests) == (400, "previous_response_id", [])
    assert "whole conversation" in json.dumps(answer.error)
