"""Reads the tool calls of a chat completion, whole or streamed, and puts up with servers' deviations."""

from typing import Any

from msgspec import Struct

from gateway.core.chat import Signature, ToolCall
from gateway.core.errors import bad_backend_response
from gateway.core.events import Event, ToolCallDelta, ToolCallStart
from gateway.protocols.answers import MAX_CALLS, StreamedArguments, stated_once
from gateway.protocols.buffers import BufferLimit
from gateway.protocols.signatures import model_signature
from gateway.protocols.values import Json, new_id, object_text


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: str | Json | None = None

    def argument_text(self) -> str:
        """Some servers send the object itself."""
        if isinstance(self.arguments, dict):
            return object_text(self.arguments)
        return self.arguments or ""


class Call(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: Any = None
    """Google puts the call's thought signature here."""

    def signature(self, model: str) -> Signature | None:
        return model_signature("chat", model, self.extra_content) if self.extra_content else None


def read_call(call: Call, model: str) -> ToolCall:
    if call.function is None or not call.function.name:
        raise bad_backend_response("a tool call has no name")
    arguments = stated_once(call.function.argument_text() or "{}")
    return ToolCall(call.id or new_id("call_"), call.function.name, arguments, call.signature(model))


class _OpenCall(Struct, gc=False):
    id: str | None
    arguments: StreamedArguments
    index: int | None = None
    """Its position among the calls. It is assigned once the call's name is known."""


class StreamedCalls:
    """Assigns deltas to calls. Servers may omit `index` or `id`, or give every call the index 0."""

    def __init__(self, model: str) -> None:
        self._model = model
        self._limit = BufferLimit()
        self._calls: list[_OpenCall] = []
        self._by_index: dict[int, _OpenCall] = {}
        self._named = 0

    def __bool__(self) -> bool:
        return bool(self._calls)

    def last_arguments(self) -> str | None:
        return self._calls[-1].arguments.text() if self._calls else None

    def read(self, piece: Call, events: list[Event]) -> None:
        function = piece.function or _Function()
        call = self._find(piece, bool(function.name)) or self._open(piece)
        if call.index is None and function.name:
            call.index, call.id = self._named, call.id or piece.id
            self._named += 1
            signature = piece.signature(self._model)
            events.append(ToolCallStart(call.index, call.id or new_id("call_"), function.name, signature))
        if (arguments := function.argument_text()) and call.arguments.add(arguments):
            if call.index is None:
                raise bad_backend_response("a tool call has no name")
            events.append(ToolCallDelta(call.index, arguments))

    def close(self) -> list[Event]:
        """Give `{}` to each call that received no arguments."""
        if self._named < len(self._calls):
            raise bad_backend_response("a tool call has no name")
        return [ToolCallDelta(call.index or 0, "{}") for call in self._calls if call.arguments.is_empty]

    def _find(self, piece: Call, has_name: bool) -> _OpenCall | None:
        if piece.index is not None:
            call = self._by_index.get(piece.index)
            is_another = call and has_name and piece.id and call.id and piece.id != call.id
            return None if is_another else call
        if piece.id:
            return next((call for call in self._calls if call.id == piece.id), None)
        return self._calls[-1] if self._calls and not has_name else None

    def _open(self, piece: Call) -> _OpenCall:
        if len(self._calls) == MAX_CALLS:
            raise bad_backend_response(f"it has more than {MAX_CALLS} tool calls")
        call = _OpenCall(piece.id, StreamedArguments(self._limit))
        self._calls.append(call)
        if piece.index is not None:
            self._by_index[piece.index] = call
        return call
