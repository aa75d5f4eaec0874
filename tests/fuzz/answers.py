"""A backend's answers, streams and errors, on their way to a client of each API."""

import json
import re

import msgspec

from gateway.core.errors import GatewayError
from gateway.protocols.codec import Translator
from gateway.protocols.embeddings import Batches
from gateway.protocols.errors import MALFORMED
from gateway.wire.http import HttpResponse, Timeouts
from tests.fuzz import answer_seeds
from tests.fuzz.backends import BACKENDS, ENDPOINTS, payload_of, request_of
from tests.fuzz.framing import sse_events
from tests.fuzz.mutation import encode, mutate_bytes, pieces
from tests.fuzz.request_seeds import HI, RESPONSES_TOOLS
from tests.fuzz.target import JsonTarget
from tests.support import anthropic_backend as claude
from tests.support import openai_schema

_BODIES = {
    "chat": {"messages": [HI], "stream_options": {"include_usage": True}},
    "messages": {"messages": [HI], "max_tokens": 5},
    "responses": {"input": "Hi", "tools": RESPONSES_TOOLS},
    "completions": {"prompt": "Hi"},
}
_VALIDATORS = {
    "chat": openai_schema.completion,
    "messages": claude.sdk.Message.model_validate,
    "responses": openai_schema.response,
}
_RANDOM = re.compile(rb'[0-9a-f]{24,}|"(created|created_at|completed_at)":\d+')
"""Ids and times, which differ between two runs."""


def _payloads(backend, stream):
    requests = {api: request_of(api, body | {"stream": stream}) for api, body in _BODIES.items()}
    codecs = BACKENDS[backend][0].codecs
    return {api: payload_of(backend, request) for api, request in requests.items() if request.api in codecs}


def _sometimes_damaged(data, random):
    """Cut short, or with a fault that no JSON value can stand for, such as a byte that is not UTF-8."""
    cut = data[: random.randint(0, len(data))]
    return random.choices((data, cut, mutate_bytes(data, random)), (8, 1, 1))[0]


def check_error(error):
    assert 400 <= error.status < 600
    assert error.message and all(
        isinstance(text, str | None) for text in (error.code, error.type, error.param)
    )
    for api in ("chat", "messages"):
        msgspec.json.encode(ENDPOINTS[api].format_error(error))


def check_report(model, usage):
    """What goes on to metrics, limits and spans."""
    assert model is None or model.encode().decode() == model
    counts = usage.by_type().values() if usage else ()
    assert all(type(count) is int and 0 <= count < 2**63 for count in counts)


def check_failure(kind, value, random):
    body = encode(value)
    if isinstance(value, dict) and isinstance(value.get("raw"), str):
        body = value["raw"].encode(errors="surrogatepass")
    status = random.choice((400, 403, 429, 500, 599))
    response = HttpResponse(status, {"x-amzn-errortype": "a#ThrottlingException:b"}, None, Timeouts(), 0.0)
    for backend, _ in BACKENDS.values():
        check_error(backend.redact(backend.profile.read_error(response, body)))


def check_embeddings(backend, value, random):
    encoding = random.choice(("float", "base64"))
    payload = payload_of(backend, request_of("embeddings", {"input": "Hi", "encoding_format": encoding}))
    batches = Batches(payload, payload.codec.embedder_of(payload.model))
    try:
        batches.add(0, _sometimes_damaged(encode(value), random), {})
    except GatewayError as error:
        check_error(error)
    except MALFORMED:
        pass
    else:
        reply = payload.codec.reply(payload, batches.answer())
        check_report(reply.model, reply.usage)
        assert len(json.loads(reply.body)["data"]) == 1


def check_plain(backend, value, random):
    body = _sometimes_damaged(encode(value), random)
    for api, payload in _payloads(backend, stream=False).items():
        try:
            reply = payload.codec.reply(payload, body)
        except GatewayError as error:
            check_error(error)
        except MALFORMED:
            pass
        else:
            check_report(reply.model, reply.usage)
            if isinstance(payload.codec, Translator):
                _VALIDATORS[api](json.loads(reply.body))
            else:
                assert reply.body == body or json.loads(reply.body)


def check_stream(backend, events, random):
    if not isinstance(events, list):
        return
    data = b"".join(answer_seeds.on_the_wire(backend, event) for event in events)
    data = _sometimes_damaged(data, random)
    for api, payload in _payloads(backend, stream=True).items():
        codec, output = _pumped(payload, [data])
        again, same_output = _pumped(payload, pieces(data, random))
        assert _RANDOM.sub(b"", output) == _RANDOM.sub(b"", same_output)
        assert (codec.usage, codec.estimated_output_tokens) == (again.usage, again.estimated_output_tokens)
        assert codec.finished != (codec.error is not None)
        assert output.endswith(b"\n\n")
        check_report(codec.model, codec.usage)
        if codec.error:
            check_error(codec.error)
        if isinstance(payload.codec, Translator):
            _check_events(api, output, codec.finished)


def _pumped(payload, reads):
    codec, output = payload.codec.stream(payload, None), b""
    for read in reads:
        output += codec.feed(read)
        if codec.finished or codec.error:
            break
    else:
        output += codec.close()
    return codec, output + (codec.write_error(codec.error) if codec.error else b"")


def _check_events(api, output, finished):
    *body, last = [data for _, data in sse_events(output)]
    if api == "chat":
        assert last == b"[DONE]" if finished else json.loads(last)["error"]
        for data in body:
            openai_schema.chunk(json.loads(data))
    elif api == "responses":
        events = [json.loads(data) for data in (*body, last)]
        assert [event["sequence_number"] for event in events] == list(range(len(events)))
        assert events[0]["type"] == "response.created"
        assert (events[-1]["type"] == "response.failed") != finished
        for event in events if finished else ():
            openai_schema.response_event(event)
    else:
        _check_blocks([json.loads(data) for data in (*body, last)], finished)


def _check_blocks(events, finished):
    """Anthropic's order: blocks are numbered from 0, and each ends before the next begins."""
    order = " ".join(
        f"{event['type']}{event.get('index', '')}" for event in events if event["type"] != "ping"
    )
    block = r" content_block_start(\d+)( content_block_delta\2)* content_block_stop\2"
    assert re.fullmatch(
        rf"message_start({block})* message_delta message_stop" if finished else ".*error", order
    )
    starts = [event["index"] for event in events if event["type"] == "content_block_start"]
    assert starts == list(range(len(starts)))


ERRORS = JsonTarget(check_failure, answer_seeds.ERRORS)
EMBEDDINGS = JsonTarget(check_embeddings, answer_seeds.EMBEDDINGS)
PLAIN = JsonTarget(check_plain, answer_seeds.PLAIN)
STREAMS = JsonTarget(check_stream, answer_seeds.STREAMS)
