"""Responses for a backend that speaks them: bytes pass, and are only watched."""

from typing import Any

import msgspec
from msgspec import Struct

from gateway.core.errors import GatewayError
from gateway.protocols.codec import Relay
from gateway.protocols.errors import MALFORMED, error_from_json
from gateway.protocols.openai.history import clean_list, with_plain_id
from gateway.protocols.payload import Payload
from gateway.protocols.request import Api
from gateway.protocols.responses.answer_writer import new_response
from gateway.protocols.responses.events import EventSequence
from gateway.protocols.responses.reasoning import is_gateways_reasoning
from gateway.protocols.responses.retry_rewrites import RETRY_REWRITES
from gateway.protocols.responses.usage import read_usage
from gateway.protocols.stream import StreamCodec
from gateway.wire.frames import Frame, Framer
from gateway.wire.json_object import JsonObject

_OPENING = frozenset({"response.created", "response.queued", "response.in_progress"})
_ENDING = frozenset({"response.completed", "response.incomplete", "response.failed"})


class _Response(Struct, gc=False):
    id: Any = None
    model: Any = None
    usage: Any = None
    error: Any = None


class _Event(Struct, gc=False):
    type: str = ""
    sequence_number: int | None = None
    delta: Any = None
    response: _Response | None = None


_decode_event = msgspec.json.Decoder(_Event).decode


class ResponsesRelay(Relay):
    api = Api.RESPONSES
    max_tokens_paths = (("max_output_tokens",),)
    retry_rewrites = RETRY_REWRITES
    read_usage = staticmethod(read_usage)

    def clean_history(self, body: JsonObject) -> JsonObject:
        return clean_list(body, "input", _clean_item)

    def read_failure(self, error: Any) -> GatewayError:
        return _failure(error)

    def stream(self, payload: Payload, prompt_tokens: int | None) -> StreamCodec:
        return _RelayedStream(self.framer(), payload)


def _clean_item(item: JsonObject) -> JsonObject | None:
    return None if is_gateways_reasoning(item) else with_plain_id(item, "call_id")


def _failure(fields: Any) -> GatewayError:
    """A failed response has a code and no status. What was invalid would be so on any other replica."""
    error = error_from_json({"error": fields or "The response failed."})
    if error.code and error.code.startswith("invalid_"):
        error.status = 400
    return error


class _RelayedStream(StreamCodec):
    def __init__(self, framer: Framer, payload: Payload) -> None:
        super().__init__(framer)
        self._payload = payload
        self._response_id: Any = None
        self._last_relayed = b"{}"

    def handle(self, frame: Frame) -> bytes:
        # An event's name spares parsing those that only repeat what has passed.
        kind = frame.event or _decode_event(frame.data).type or "error"
        if kind.endswith(".delta"):
            if delta := _decode_event(frame.data).delta:
                self.count_output(len(delta) if type(delta) is str else 0)
        elif kind in _OPENING or kind in _ENDING:
            self._note_response(kind, _decode_event(frame.data).response or _Response())
        elif kind == "error":
            raise error_from_json(msgspec.json.decode(frame.data))
        elif kind.startswith("response.") and not kind.endswith(".added"):
            self.started = True
        self._last_relayed = frame.data
        return frame.raw

    def write_error(self, error: GatewayError) -> bytes:
        events = EventSequence(self._next_number())
        response = new_response(JsonObject({}), self.model or self._payload.model)
        if self._response_id:
            return events.failure(response | {"id": self._response_id}, error)
        return events.opening(response) + events.failure(response, error)

    def _note_response(self, kind: str, response: _Response) -> None:
        self.model = response.model if type(response.model) is str else self.model
        self.usage = read_usage(response.usage) or self.usage
        if kind == "response.failed":
            raise _failure(response.error)
        self._response_id = self._response_id or response.id
        self.finished = kind in _ENDING

    def _next_number(self) -> int:
        try:
            last = _decode_event(self._last_relayed).sequence_number
        except MALFORMED:
            return 0
        return 0 if last is None else last + 1
