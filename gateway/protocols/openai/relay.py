"""Chat, completions and embeddings for a backend that speaks them: bytes pass, and are only watched."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from gateway.core.errors import GatewayError, bad_backend_response
from gateway.core.usage import Usage
from gateway.protocols.codec import Relay
from gateway.protocols.errors import error_from_json
from gateway.protocols.openai.errors import error_body
from gateway.protocols.openai.history import clean_history
from gateway.protocols.openai.usage import read_usage
from gateway.protocols.output_size import SIZE_PER_TOKEN, output_size
from gateway.protocols.payload import Payload
from gateway.protocols.request import Api, Request
from gateway.protocols.stream import StreamCodec
from gateway.protocols.values import Json
from gateway.wire.frames import Frame, Framer
from gateway.wire.json_object import JsonObject
from gateway.wire.nonstandard_json import decode_nonstandard
from gateway.wire.sse import sse

DONE = b"data: [DONE]\n\n"
MAX_TOKENS_PATHS = (("max_completion_tokens",), ("max_tokens",))
_MAX_OPEN_CHOICES = 4096
_CUT_OFF = re.compile(rb'"finish_reason": ?"length"')


def wants_usage(request: Request) -> bool:
    options = request.body.get("stream_options")
    return isinstance(options, dict) and options.get("include_usage") is True


def batch_shape(payload: Payload) -> tuple[int, int]:
    """How many prompts a backend is sent, and how many choices it is to return for each."""
    request, sent = payload.request, payload.body.get("n")
    each = sent if type(sent) is int and sent > 1 else 1
    return request.prompts, each


def count_cut_off(answer: bytes) -> int:
    """How many choices of a plain answer ran out of tokens. Inside a text, the quotes would be escaped."""
    return len(_CUT_OFF.findall(answer))


class _Choice(Struct, gc=False):
    index: int | None = 0
    delta: Json | None = None
    text: str | None = None
    message: Any = None
    token_ids: Any = None
    finish_reason: Any = None


class _Chunk(Struct, gc=False):
    model: Any = None
    usage: Any = None
    error: Any = None
    choices: list[_Choice] | None = None


class _Words(Struct, gc=False, forbid_unknown_fields=True):
    content: Annotated[str, Meta(min_length=1)]


class _OpenChoice(Struct, gc=False):
    delta: _Words
    index: Literal[0] = 0
    finish_reason: None = None


class _OnlyWords(Struct, gc=False):
    """Nearly every chunk. Decoding one as this proves that it holds no usage, error or end."""

    choices: tuple[_OpenChoice]
    usage: None = None
    error: None = None


_decode_chunk = msgspec.json.Decoder(_Chunk).decode
_decode_only_words = msgspec.json.Decoder(_OnlyWords).decode
_one_event = re.compile(rb"data: (.+)\n\n").fullmatch


class OpenAIRelay(Relay):
    clean_history = staticmethod(clean_history)
    read_usage = staticmethod(read_usage)

    def __init__(self, api: Api, *, usage_per_choice: bool = False) -> None:
        self.api = api
        self.max_tokens_paths = {Api.CHAT: MAX_TOKENS_PATHS, Api.COMPLETIONS: (("max_tokens",),)}.get(api, ())
        self.usage_per_choice = usage_per_choice

    def encode(self, request: Request, model: str) -> JsonObject:
        body = super().encode(request, model)
        if request.stream and not wants_usage(request):
            body = body.merged({"stream_options": {"include_usage": True}})
        return body

    def stream(self, payload: Payload, prompt_tokens: int | None) -> StreamCodec:
        request = payload.request
        prompts, each = batch_shape(payload) if request.choices > 1 else (1, 1)
        return _RelayedStream(self.framer(), wants_usage(request), self.usage_per_choice, prompts, each)


class _RelayedStream(StreamCodec):
    def __init__(
        self, framer: Framer, shows_usage: bool, usage_per_choice: bool, prompts: int, each: int
    ) -> None:
        super().__init__(framer)
        self._shows_usage = shows_usage
        self._choices = prompts * each
        self._sum = _UsageSum(prompts, each) if usage_per_choice and self._choices > 1 else None
        self._has_finished: dict[int | None, bool] = {}
        self._is_flowing = False
        """The first choice is under way, and the last read ended with an event."""

    def feed(self, data: bytes) -> bytes:
        if self._is_flowing and data and (event := _one_event(data)) and 13 not in data:
            try:
                self.characters += output_size(_decode_only_words(event[1]).choices[0].delta.content)
            except (ValueError, RecursionError):
                pass
            else:
                self.pieces += 1
                return data
        output = super().feed(data)
        is_open = self.started and self.model and not self.finished and 0 in self._has_finished
        self._is_flowing = bool(is_open and data and data.endswith(b"\n\n"))
        return output

    def handle(self, frame: Frame) -> bytes:
        try:
            chunk = _decode_chunk(frame.data)
        except ValueError:
            if frame.data.strip() == b"[DONE]":
                return self._done()
            chunk = decode_nonstandard(frame.data, _Chunk)
        if chunk.error or frame.event == "error":
            raise error_from_json(msgspec.json.decode(frame.data))
        if not self.model and type(chunk.model) is str:
            self.model = chunk.model
        for choice in chunk.choices or ():
            size = output_size(choice.delta) + (output_size(choice.text) if choice.text else 0)
            self.count_output(
                size or output_size(choice.message) or SIZE_PER_TOKEN * len(choice.token_ids or ())
            )
            if choice.finish_reason or choice.index not in self._has_finished:
                self._note_progress(choice)
        if chunk.usage and (usage := read_usage(chunk.usage)):
            self.report_usage(self._sum.add(usage) if self._sum else usage)
        return frame.raw if chunk.choices else self._without_choices(chunk, frame)

    def handle_end(self) -> bytes:
        all_began = len(self._has_finished) >= min(self._choices, _MAX_OPEN_CHOICES)
        self.finished = all_began and all(self._has_finished.values())
        return DONE if self.finished else b""

    def write_error(self, error: GatewayError) -> bytes:
        return sse(error_body(error))

    def _done(self) -> bytes:
        if not self._has_finished:
            raise bad_backend_response("the stream ended without an answer")
        self.finished = True
        return DONE

    def _without_choices(self, chunk: _Chunk, frame: Frame) -> bytes:
        if chunk.usage:
            return frame.raw if self._shows_usage else b""
        if (fields := decode_nonstandard(frame.data, Json)).get("object") == "error":
            raise error_from_json(fields)
        return frame.raw  # The backend's own idea, such as Azure's filter results.

    def _note_progress(self, choice: _Choice) -> None:
        if choice.index in self._has_finished or len(self._has_finished) < _MAX_OPEN_CHOICES:
            self._has_finished[choice.index] = bool(choice.finish_reason)


class _UsageSum:
    """The usage of a stream whose choices each report their own. Each prompt counts only once."""

    def __init__(self, prompts: int, each: int) -> None:
        self._prompts, self._each = prompts, each
        self._input = self._output = self._cached = 0

    def add(self, usage: Usage) -> Usage:
        self._input += usage.input or 0
        self._output += usage.output or 0
        self._cached += usage.cached_input or 0
        if self._prompts > 1:
            usage.input = self._input // self._each or None
            # Choices of one prompt find different parts of it cached, and do not say which prompt is theirs.
            usage.cached_input = self._cached if self._each == 1 and usage.cached_input is not None else None
        usage.output = self._output
        return usage
