"""Relays chat, completions and embeddings requests to a backend that speaks those APIs."""

import re
from contextlib import suppress
from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct

from gateway.core.errors import bad_backend_response
from gateway.core.usage import Usage
from gateway.protocols.codec import Relay, Reply, decode_relayed
from gateway.protocols.errors import error_from_json
from gateway.protocols.openai.content_chunks import with_plain_content
from gateway.protocols.openai.errors import error_event
from gateway.protocols.openai.history import clean_history
from gateway.protocols.openai.repairs import RELAYED
from gateway.protocols.openai.usage import find_usage, read_usage
from gateway.protocols.output_size import SIZE_PER_TOKEN, output_size
from gateway.protocols.payload import Payload
from gateway.protocols.request import Api, Request
from gateway.protocols.stream import StreamCodec
from gateway.protocols.values import Json
from gateway.wire.frames import Frame
from gateway.wire.json_object import JsonObject
from gateway.wire.nonstandard_json import decode_nonstandard
from gateway.wire.sse import SseFramer, sse

DONE = b"data: [DONE]\n\n"
MAX_TOKENS_PATHS = (("max_completion_tokens",), ("max_tokens",))
_MAX_OPEN_CHOICES = 4096
_CR = ord("\r")
_FINISHED_BY_LENGTH = re.compile(rb'"finish_reason": ?"length"')


def wants_usage(request: Request) -> bool:
    options = request.body.get("stream_options")
    return isinstance(options, dict) and options.get("include_usage") is True


def batch_shape(payload: Payload) -> tuple[int, int]:
    """How many prompts a backend is sent, and how many choices it is to return for each."""
    request, sent = payload.request, payload.body.get("n")
    each = sent if type(sent) is int and sent > 1 else 1
    return request.prompts, each


def count_cut_off(answer: bytes) -> int:
    """Count the choices that hit the token maximum. Text cannot match, since its quotes are escaped."""
    return len(_FINISHED_BY_LENGTH.findall(answer))


class _Choice(Struct, gc=False):
    index: int | None = 0
    delta: Json | None = None
    text: str | None = None
    message: Any = None
    token_ids: Any = None
    finish_reason: Any = None
    usage: Any = None

    def size(self) -> int:
        size = output_size(self.delta) + (output_size(self.text) if self.text else 0)
        return size or output_size(self.message) or SIZE_PER_TOKEN * len(self.token_ids or ())


class _Chunk(Struct, gc=False):
    model: Any = None
    usage: Any = None
    error: Any = None
    choices: list[_Choice] | None = None
    x_groq: Any = None
    service_tier: Any = None


class _PlainDelta(Struct, gc=False, forbid_unknown_fields=True):
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: Any = None
    role: None = None  # SGLang sends a null role in every chunk.


class _PlainChoice(Struct, gc=False):
    delta: _PlainDelta
    index: Literal[0] = 0
    text: None = None
    finish_reason: None = None
    usage: None = None


class _PlainChunk(Struct, gc=False):
    """A chunk that only adds output to the first choice. Any other chunk fails to decode as this."""

    choices: tuple[_PlainChoice]
    usage: None = None
    error: None = None


_decode_chunk = msgspec.json.Decoder(_Chunk).decode
_decode_plain_chunk = msgspec.json.Decoder(_PlainChunk).decode


class OpenAIRelay(Relay):
    clean_history = staticmethod(clean_history)
    read_usage = staticmethod(read_usage)

    def __init__(self, api: Api, *, usage_per_choice: bool = False) -> None:
        self.api = api
        self.max_tokens_paths = {Api.CHAT: MAX_TOKENS_PATHS, Api.COMPLETIONS: (("max_tokens",),)}.get(api, ())
        self.usage_per_choice = usage_per_choice
        self.repair_rules = RELAYED if api is Api.CHAT else ()

    def encode(self, request: Request, model: str) -> JsonObject:
        body = super().encode(request, model)
        if request.stream and not wants_usage(request):
            body = body.merged({"stream_options": {"include_usage": True}})
        return body

    def reply(self, payload: Payload, body: bytes) -> Reply:
        reply = super().reply(payload, body)
        if self.api is Api.CHAT:
            reply.body = with_plain_content(body)
            if reply.usage is None:
                with suppress(ValueError):
                    reply.usage = find_usage(decode_relayed(body, _Chunk))
        return reply

    def stream(self, payload: Payload, prompt_tokens: int | None) -> StreamCodec:
        return _RelayedStream(payload)


class _RelayedStream(StreamCodec):
    write_error = staticmethod(error_event)

    def __init__(self, payload: Payload) -> None:
        super().__init__(SseFramer())
        prompts, each = batch_shape(payload) if payload.request.choices > 1 else (1, 1)
        self._include_usage = wants_usage(payload.request)
        self._choices = prompts * each
        self._sum = _UsageSum(prompts, each) if payload.codec.usage_per_choice and self._choices > 1 else None
        self._has_finished: dict[int | None, bool] = {}
        self._between_events = False
        """The first choice is under way, and the framer holds no partial event."""

    def feed(self, data: bytes) -> bytes:
        """The fast path: nearly every read is exactly one `_PlainChunk`, which only has to be counted.

        It takes less than half the instructions of framing and `handle`, and gives the same result.
        """
        line, _, rest = data.partition(b"\n")
        if self._between_events and rest == b"\n" and line[:6] == b"data: " and _CR not in line:
            try:
                delta = _decode_plain_chunk(line[6:]).choices[0].delta
            except (ValueError, RecursionError):
                pass
            else:
                text = (delta.content or "") + (delta.reasoning or delta.reasoning_content or "")
                size = len(text) if text.isascii() else output_size(text)
                if delta.tool_calls:
                    size += output_size(delta.tool_calls)
                if size:
                    self.deltas += 1
                    self.size += size
                    return data
        output = super().feed(data)
        is_open = self.started and self.model and not self.finished and 0 in self._has_finished
        self._between_events = bool(is_open) and data.endswith(b"\n\n")
        return output

    def handle(self, frame: Frame) -> bytes:
        if frame.data.strip() == b"[DONE]":
            if not self._has_finished:
                raise bad_backend_response("the stream ended without an answer")
            self.finished = True
            return DONE
        try:
            chunk = _decode_chunk(frame.data)
        except ValueError:
            chunk = decode_nonstandard(frame.data, _Chunk)
        if chunk.error or frame.event == "error":
            raise error_from_json(msgspec.json.decode(frame.data))
        if not self.model and type(chunk.model) is str:
            self.model = chunk.model
        finished = self._has_finished
        for choice in chunk.choices or ():
            self.count_output(choice.size())
            if choice.index in finished or len(finished) < _MAX_OPEN_CHOICES:
                finished[choice.index] = finished.get(choice.index) or bool(choice.finish_reason)
        if usage := find_usage(chunk):
            self.report_usage(self._sum.add(usage) if self._sum else usage)
        if not chunk.choices:
            return self._without_choices(chunk, frame)
        plain = with_plain_content(frame.data)
        return frame.raw if plain is frame.data else sse(Raw(plain))

    def handle_end(self) -> bytes:
        all_began = len(self._has_finished) >= min(self._choices, _MAX_OPEN_CHOICES)
        self.finished = all_began and all(self._has_finished.values())
        return DONE if self.finished else b""

    def _without_choices(self, chunk: _Chunk, frame: Frame) -> bytes:
        if chunk.usage:
            return frame.raw if self._include_usage else b""
        if (fields := decode_nonstandard(frame.data, Json)).get("object") == "error":
            raise error_from_json(fields)
        return frame.raw  # A backend's extension, such as Azure's filter results.


class _UsageSum:
    """Sums the usage of a stream whose choices each report their own. Each prompt counts once."""

    def __init__(self, prompts: int, each: int) -> None:
        self._prompts, self._each = prompts, each
        self._input = self._output = self._cached = 0

    def add(self, usage: Usage) -> Usage:
        self._input += usage.input or 0
        self._output += usage.output or 0
        self._cached += usage.cached_input or 0
        if self._prompts > 1:
            usage.input = self._input // self._each or None
            # With several choices per prompt, the cached counts cannot be attributed to prompts.
            usage.cached_input = self._cached if self._each == 1 and usage.cached_input is not None else None
        usage.output = self._output
        return usage
