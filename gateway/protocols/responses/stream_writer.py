"""Writes neutral events as a Responses stream."""

from functools import cached_property

from gateway.core.errors import GatewayError, bad_backend_response
from gateway.core.events import (
    Event,
    Finish,
    ReasoningDelta,
    ReasoningSignature,
    Start,
    TextDelta,
    ToolCallDelta,
    ToolCallStart,
)
from gateway.protocols.buffers import ITEM_OVERHEAD, BufferLimit, TextBuffer
from gateway.protocols.fields import Fields
from gateway.protocols.request import StreamWriter
from gateway.protocols.responses.answer_writer import final_status, finished_response, new_response
from gateway.protocols.responses.events import EventSequence
from gateway.protocols.responses.streamed_items import (
    Slot,
    StreamedCall,
    StreamedItem,
    StreamedMessage,
    StreamedReasoning,
)
from gateway.protocols.responses.tools import ToolSet
from gateway.protocols.signatures import call_id_with
from gateway.protocols.values import Json
from gateway.wire.json_object import JsonObject


class ResponsesWriter(StreamWriter):
    """Each item closes when the next one opens, except a call whose arguments are still incomplete."""

    def __init__(self, request: JsonObject) -> None:
        self._request = request
        self._events = EventSequence()
        self._limit = BufferLimit()
        self._response: Json = {}
        self._items: list[StreamedItem] = []
        self._latest: StreamedItem | None = None
        self._calls: dict[int, StreamedCall] = {}

    def write(self, event: Event) -> bytes:
        match event:
            case TextDelta():
                return self._add(StreamedMessage, event.text)
            case ReasoningDelta():
                return self._add(StreamedReasoning, event.text)
            case ToolCallDelta():
                return self._add_arguments(event)
            case ToolCallStart():
                return self._start_call(event)
            case ReasoningSignature():
                return self._sign(event)
            case Start():
                return self._start(event.model)
            case Finish():
                return self._finish(event)

    def write_error(self, error: GatewayError) -> bytes:
        opening = b"" if self._response else self._start(self._request.get("model") or "")
        return opening + self._events.failure(self._response | {"output": self._output()}, error)

    @cached_property
    def _tool_set(self) -> ToolSet:
        return ToolSet(Fields(self._request))

    def _start(self, model: str) -> bytes:
        self._response = new_response(self._request, model)
        return self._events.opening(self._response)

    def _add(self, kind: type[StreamedMessage | StreamedReasoning], text: str) -> bytes:
        if type(self._latest) is kind:
            return self._latest.add(text)
        item = kind(self._next_slot())
        return self._open(item) + item.add(text)

    def _sign(self, event: ReasoningSignature) -> bytes:
        self._limit.reserve(len(event.signature.value))
        item, opening = self._latest, b""
        if event.redacted or not isinstance(item, StreamedReasoning):
            item = StreamedReasoning(self._next_slot())
            opening = self._open(item)
        item.signature, item.redacted = event.signature, event.redacted
        self._latest = None
        return opening + item.close("completed")

    def _start_call(self, event: ToolCallStart) -> bytes:
        call_id = call_id_with(event.id, event.signature)
        self._limit.reserve(len(call_id) + len(event.name))
        call = StreamedCall(self._next_slot(), call_id, self._tool_set.client_tool(event.name))
        self._calls[event.index] = call
        return self._open(call)

    def _add_arguments(self, event: ToolCallDelta) -> bytes:
        call = self._calls[event.index]
        if call.final is None:
            return call.add(event.arguments)
        if event.arguments.strip():
            raise bad_backend_response("a tool call's arguments go on after their end")
        return b""

    def _finish(self, finish: Finish) -> bytes:
        status = final_status(finish.reason)
        closing = b"".join([item.close(status) for item in self._items if item.final is None])
        response = finished_response(self._response, self._output(), finish.reason, finish.usage)
        return closing + self._events.event(f"response.{status}", {"response": response})

    def _next_slot(self) -> Slot:
        self._limit.reserve(ITEM_OVERHEAD)
        return Slot(len(self._items), self._events, TextBuffer(self._limit))

    def _open(self, item: StreamedItem) -> bytes:
        previous, self._latest = self._latest, item
        self._items.append(item)
        closing = previous.close("completed") if previous and previous.is_complete() else b""
        return closing + item.open()

    def _output(self) -> list[Json]:
        return [item.final for item in self._items if item.final]
