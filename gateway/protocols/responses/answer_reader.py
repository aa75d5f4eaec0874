"""Reads a backend's response into the neutral form. A plain one is read as the last event of a stream."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from gateway.core.chat import Answer, FinishReason
from gateway.core.errors import bad_backend_response
from gateway.core.events import (
    Event,
    Finish,
    ReasoningDelta,
    ReasoningSignature,
    TextDelta,
    ToolCallDelta,
    ToolCallStart,
)
from gateway.core.usage import with_service_tier
from gateway.protocols.answers import StreamedArguments, answer_from, stated_once
from gateway.protocols.buffers import ITEM_OVERHEAD, BufferLimit
from gateway.protocols.errors import error_from_json, second_message_start
from gateway.protocols.finish_reasons import read_finish
from gateway.protocols.responses.events import FINAL_EVENTS
from gateway.protocols.responses.usage import read_usage
from gateway.protocols.signatures import model_signature
from gateway.protocols.stream import StreamReader
from gateway.protocols.values import Json, is_cut_off, new_id
from gateway.wire.frames import Frame

_TEXT_DELTAS = ("response.output_text.delta", "response.refusal.delta")
_REASONING_DELTAS = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")


class _Part(Struct, gc=False):
    text: str | None = None
    refusal: str | None = None


class _Item(Struct, gc=False):
    type: str = ""
    id: str | None = None
    content: list[_Part] | None = None
    summary: list[_Part] | None = None
    encrypted_content: str | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: Any = None


class _Incomplete(Struct, gc=False):
    reason: str | None = None


class _Response(Struct, gc=False):
    id: str | None = None
    model: str | None = None
    status: str | None = None
    output: list[_Item] | None = None
    incomplete_details: _Incomplete | None = None
    service_tier: Any = None
    usage: Any = None
    error: Any = None


class _Event(Struct, gc=False):
    type: str = ""
    output_index: int = 0
    summary_index: int = 0
    delta: Any = None
    item: _Item | None = None
    response: _Response | None = None


class _Progress(Struct, gc=False):
    """How much of one output item has been passed on."""

    call: int | None = None
    arguments: StreamedArguments | None = None
    has_deltas: bool = False
    is_done: bool = False

    def add_arguments(self, piece: str) -> bool:
        return self.arguments is not None and self.arguments.add(piece)


_decode = msgspec.json.Decoder(_Event).decode


def read_answer(answer: Json, model: str, signs_calls: bool) -> Answer:
    response = msgspec.convert(answer, _Response)
    if response.output is None:
        raise bad_backend_response("it has no output")
    return answer_from(ResponseReader(model, signs_calls).read_ending(response))


class ResponseReader(StreamReader):
    """An item comes as deltas, whole when it is done, and again at the end. A backend may skip any."""

    def __init__(self, model: str, signs_calls: bool) -> None:
        """With `signs_calls`, encrypted reasoning becomes the signature of the call that follows it."""
        super().__init__(model)
        self._signs_calls = signs_calls
        self._encrypted: dict[str, str] = {}
        self._items: dict[int, _Progress] = {}
        self._limit = BufferLimit()
        self._calls = 0
        self._finish: FinishReason | None = None

    def read(self, frame: Frame) -> Iterator[Event]:
        if frame.data.strip() == b"[DONE]":
            return
        event = _decode(frame.data)
        kind, response = event.type or frame.event or "error", event.response or _Response()
        if kind == "error":
            raise error_from_json(msgspec.json.decode(frame.data))
        if kind == "response.created" and self._has_output():
            raise second_message_start()
        if kind in FINAL_EVENTS:
            response.status = response.status or kind.removeprefix("response.")
            yield from self.read_ending(response)
        elif kind.startswith("response."):
            yield from self.start(response.id, response.model)
            yield from self._read_step(kind, event)

    def read_ending(self, response: _Response) -> Iterator[Event]:
        self.usage = with_service_tier(read_usage(response.usage), response.service_tier)
        if response.error or response.status not in (None, "completed", "incomplete"):
            error = response.error or f"The response is {(response.status or '')[:40]}."
            raise error_from_json({"error": error})
        yield from self.start(response.id, response.model)
        for index, item in enumerate(response.output or ()):
            yield from self._finish_item(self._progress(index), item)
        finish = self._finish or ("tool_calls" if self._calls else "stop")
        if response.status == "incomplete":
            reason = read_finish((response.incomplete_details or _Incomplete()).reason, self.usage)
            finish = "length" if reason == "stop" else reason
        yield Finish(finish, None, self.usage)

    def _read_step(self, kind: str, event: _Event) -> Iterator[Event]:
        progress, delta = self._progress(event.output_index), event.delta
        if kind == "response.output_item.done" and event.item:
            yield from self._finish_item(progress, event.item)
        elif kind == "response.output_item.added" and event.item and event.item.type == "function_call":
            yield from self._start_call(progress, event.item)
        elif kind == "response.reasoning_summary_part.added" and event.summary_index:
            yield ReasoningDelta("\n\n")
        elif not (delta and isinstance(delta, str)) or progress.is_done:
            return
        elif kind in _TEXT_DELTAS or kind in _REASONING_DELTAS:
            progress.has_deltas = True
            yield TextDelta(delta) if kind in _TEXT_DELTAS else ReasoningDelta(delta)
        elif kind == "response.function_call_arguments.delta" and progress.add_arguments(delta):
            progress.has_deltas = True
            yield ToolCallDelta(progress.call or 0, delta)

    def _finish_item(self, progress: _Progress, item: _Item) -> Iterator[Event]:
        if progress.is_done:
            return
        progress.is_done = True
        parts = item.content or item.summary or []
        if item.type == "function_call":
            yield from self._start_call(progress, item)
            arguments = stated_once(msgspec.convert(item.arguments or "{}", str))
            self._finish = "length" if is_cut_off(arguments) else self._finish
            if not progress.has_deltas:
                yield ToolCallDelta(progress.call or 0, arguments)
        elif item.type == "message":
            self._finish = "content_filter" if any(part.refusal for part in parts) else self._finish
            text = "".join(part.text or part.refusal or "" for part in parts)
            if text and not progress.has_deltas:
                yield TextDelta(text)
        elif item.type == "reasoning":
            text = "\n\n".join(part.text or "" for part in parts)
            if text and not progress.has_deltas:
                yield ReasoningDelta(text)
            yield from self._sign(item)

    def _sign(self, item: _Item) -> Iterator[Event]:
        if not item.encrypted_content:
            return
        signed = {item.id or new_id("rs_"): item.encrypted_content}
        if self._signs_calls:
            self._limit.reserve(len(item.encrypted_content))
            self._encrypted |= signed
        else:
            yield ReasoningSignature(model_signature("responses", self.model, signed))

    def _start_call(self, progress: _Progress, item: _Item) -> Iterator[Event]:
        if progress.call is not None:
            return
        if not item.name:
            raise bad_backend_response("a tool call has no name")
        signature = model_signature("responses", self.model, self._encrypted) if self._encrypted else None
        self._encrypted = {}
        progress.call, progress.arguments = self._calls, StreamedArguments(self._limit)
        self._calls += 1
        yield ToolCallStart(progress.call, item.call_id or new_id("call_"), item.name, signature)

    def _has_output(self) -> bool:
        return bool(self._calls) or any(each.has_deltas or each.is_done for each in self._items.values())

    def _progress(self, index: int) -> _Progress:
        if index not in self._items:
            self._limit.reserve(ITEM_OVERHEAD)
            self._items[index] = _Progress()
        return self._items[index]
