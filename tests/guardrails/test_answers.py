"""Checked answers: held until they are whole, in streams too."""

import asyncio
import random

import pytest

from examples.pii_guardrail import mask
from tests.support import anthropic_backend
from tests.support.backend import sse
from tests.support.clients import CONVERSATIONS
from tests.support.gateway import eventually, several_backends
from tests.support.openai_backend import DONE, HI, chunk, chunks, completion, says, stalls_after, usage_chunk

TEXT = "Write to ann@example.com or call 202-555-0143. Danke schön!"
BLOCKS = {"action": "BLOCKED", "blocked_reason": "Not that."}
PATHS = {
    "/v1/chat/completions": {"messages": HI},
    "/v1/messages": {"messages": HI, "max_tokens": 9},
    "/v1/responses": {"input": "Hi"},
}


def in_pieces(text, seeded):
    cuts = sorted(seeded.sample(range(1, len(text)), seeded.randint(1, len(text) - 1)))
    return [text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]


def call(arguments, **first):
    return {
        "index": 0,
        **first,
        "function": {"arguments": arguments, **({"name": "get_weather"} if first else {})},
    }


def thinks_says_and_calls(seeded):
    arguments = '{"city": "ann\\u0040example.com"}'

    async def handler(exchange):
        first = call(arguments, id="c1", type="function")
        if not exchange.json.get("stream"):
            answer = completion(TEXT)
            answer["choices"][0]["message"] |= {"reasoning_content": TEXT, "tool_calls": [first]}
            await exchange.reply(answer)
            return
        events = [
            chunk(role="assistant"),
            *(chunk(reasoning_content=each) for each in in_pieces(TEXT, seeded)),
        ]
        events += [chunk(content=each) for each in in_pieces(TEXT, seeded)]
        events.append(chunk(tool_calls=[call("", id="c1", type="function")]))
        events += [chunk(tool_calls=[call(each)]) for each in in_pieces(arguments, seeded)]
        await exchange.stream([*events, chunk("tool_calls"), usage_chunk(), DONE])

    return handler


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", CONVERSATIONS)
async def test_text_reasoning_and_calls_are_masked_however_they_are_split(backend, guarded, pii, api, stream):
    running = await guarded(await backend(thinks_says_and_calls(random.Random(1))), pii, check=["response"])
    for _ in range(8 if stream else 1):
        conversation = CONVERSATIONS[api](running, "Hi", stream=stream, tools=True)
        turn = await conversation.turn()
        assert turn.text == turn.reasoning == mask(TEXT) != TEXT
        assert [arguments for _, _, arguments in turn.calls] == [{"city": "[EMAIL]"}]
        assert conversation.streamed == (turn.text if stream else "")
        assert turn.usage == {"input": 9, "output": 2}


async def test_a_relayed_messages_stream_is_masked(backend, guarded, pii):
    tool = {"type": "tool_use", "id": "toolu_1", "name": "get_weather", "input": {"city": TEXT}}
    whole = anthropic_backend.message([{"type": "text", "text": TEXT}, tool], "tool_use")
    engine = await backend(lambda exchange: exchange.stream(anthropic_backend.events(whole)))
    running = await guarded(engine, pii, "anthropic", check=["response"])
    turn = await CONVERSATIONS["messages"](running, "Hi", stream=True).turn()
    assert (turn.text, turn.calls) == (mask(TEXT), [("toolu_1", "get_weather", {"city": mask(TEXT)})])


async def test_choices_are_joined_apart_and_their_logprobs_go(backend, guarded, pii):
    def piece(index, text):
        return sse({"choices": [{"index": index, "text": text, "logprobs": {"tokens": [text]}}]})

    events = [piece(0, "ann@"), piece(1, "Hel"), piece(0, "example.com"), piece(1, "lo"), DONE]
    running = await guarded(
        await backend(lambda each: each.stream(events)), pii, "openai", check=["response"]
    )
    answer = await running.post("/v1/completions", {"model": "m", "prompt": "Hi", "n": 2, "stream": True})
    assert [event["choices"][0]["text"] for event in answer.events[:-1]] == ["[EMAIL]", "Hello", "", ""]
    assert b"example" not in answer.body


async def test_the_input_of_a_custom_tool_is_joined(backend, guarded, pii):
    events = [chunk(tool_calls=[{"index": 0, "custom": {"input": each}}]) for each in ("ann@exam", "ple.com")]
    engine = await backend(lambda exchange: exchange.stream([*events, chunk("tool_calls"), DONE]))
    answer = await (await guarded(engine, pii, "openai", check=["response"])).chat(stream=True)
    calls = [event["choices"][0]["delta"]["tool_calls"][0] for event in answer.events[:2]]
    assert [each["custom"]["input"] for each in calls] == ["[EMAIL]", ""]


async def test_an_answer_that_passes_keeps_its_bytes(backend, guarded):
    service = await backend({"action": "NONE"})
    engine = await backend(lambda exchange: exchange.stream(chunks()))
    running = await guarded(engine, service, "openai", check=["response"])
    answer = await running.chat(stream=True, stream_options={"include_usage": True})
    assert (answer.body, answer.headers["content-type"]) == (b"".join(chunks()), "text/event-stream")
    assert [(each.json["input_type"], each.json["texts"]) for each in service.requests] == [
        ("response", ["Hello there"])
    ]


@pytest.mark.parametrize("format", ["text", "verbose_json"])
async def test_a_transcript_is_masked(backend, guarded, pii, format):
    verbose = {"text": TEXT, "segments": [{"text": TEXT[:12]}, {"text": TEXT[12:]}], "duration": 1}
    engine = await backend(
        lambda exchange: exchange.reply(TEXT if format == "text" else verbose, content_type="text/plain")
    )
    client = (await guarded(engine, pii, check=["response"])).openai()
    answer = await client.audio.transcriptions.create(
        model="m", file=("a.wav", b"RIFF"), response_format=format
    )
    assert answer == mask(TEXT) if format == "text" else (answer.text, answer.segments) == (mask(TEXT), [])


@pytest.mark.parametrize("stream", [False, True])
async def test_a_blocked_answer_is_an_error_and_is_charged(backend, guarded, stream):
    running = await guarded(await backend(says(TEXT)), await backend(BLOCKS), "openai", check=["response"])
    answer = await running.chat(stream=stream)
    assert (answer.status, answer.error["code"]) == (400, "blocked_by_guardrail")
    assert await running.metric("gateway_key_tokens_total", type="output") == 2


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("ending", ["passed", "blocked", "broken"])
async def test_a_held_stream_has_heartbeats_and_no_text_until_it_has_passed(backend, guarded, path, ending):
    answered, checked = asyncio.Event(), asyncio.Event()

    async def engine(exchange):
        await exchange.start()
        await exchange.send(chunk(content="Secret"))
        await exchange.send(chunk(tool_calls=[call("{}", id="c", type="function")]))
        await answered.wait()
        if ending != "broken":
            await exchange.send(chunk("tool_calls") + DONE)
        await exchange.end()

    async def verdict(exchange):
        await checked.wait()
        await exchange.reply(BLOCKS if ending == "blocked" else {"action": "NONE"})

    service, top = await backend(verdict), {"server": {"heartbeat": 0.02}}
    running = await guarded(await backend(engine), service, top=top, check=["response"], timeout=60)
    async with running.session.post(path, json={"model": "m", "stream": True, **PATHS[path]}) as response:
        assert await response.content.readuntil(b"\n\n") == b": keep-alive\n\n"
        answered.set()
        if ending != "broken":
            await eventually(lambda: service.requests)
            assert set(response.content.read_nowait().split(b"\n")) <= {b": keep-alive", b""}
            assert await response.content.readuntil(b"\n\n") == b": keep-alive\n\n"
        checked.set()
        rest = await response.read()
    assert (b"Secret" in rest) == (ending == "passed")
    assert (b"Not that." in rest) == (ending == "blocked")
    assert (b"ended before" in rest) == (ending == "broken")


async def test_a_held_stream_that_breaks_is_retried_elsewhere(backend, gateway, pii):
    broken, spare = await backend(lambda each: each.stream([chunk(content="Lost")])), await backend(says())
    guardrails = {"g": {"url": pii, "check": ["response"]}}
    targets = [(broken, {}), (spare, {"priority": 1})]
    running = await gateway(several_backends(targets, model={"guardrails": ["g"]}, guardrails=guardrails))
    answer = await running.chat(stream=True)
    assert (answer.status, answer.headers["x-gateway-backend"], b"Lost" in answer.body) == (200, "b", False)


async def test_an_endless_held_stream_stops_at_max_buffered(backend, guarded, pii):
    engine = await backend(lambda exchange: exchange.stream([chunk(content="a" * 2**16)] * 64))
    top = {"server": {"max_body": "64KiB", "max_buffered": "1MiB"}}
    answer = await (await guarded(engine, pii, "openai", top, check=["response"])).chat(stream=True)
    assert (answer.status, "max_buffered" in answer.error["message"]) == (413, True)


async def test_a_client_that_leaves_a_held_stream_stops_the_backend(backend, guarded, pii):
    stopped = asyncio.Event()
    engine = stalls_after("Hello", stopped)
    top = {"server": {"heartbeat": 0.02}}
    running = await guarded(await backend(engine), pii, "openai", top, check=["response"])
    response = await running.session.post(
        "/v1/chat/completions", json={"model": "m", "messages": HI, "stream": True}
    )
    response.close()
    await eventually(stopped.is_set)
    await eventually(lambda: running.metric("gateway_requests_total", status="499"))
