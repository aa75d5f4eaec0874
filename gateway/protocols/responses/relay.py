"""Relays Responses requests to a backend that speaks that API."""

from collections import defaultdict
from typing import Any

import msgspec
from msgspec import Struct

from gateway.core.errors import GatewayError
from gateway.core.usage import with_service_tier
from gateway.protocols.codec import Relay, decode_relayed
from gateway.protocols.errors import MALFORMED, error_from_json, second_message_start
from gateway.protocols.openai.history import clean_list, with_plain_id
from gateway.protocols.output_size import media_size, output_size
from gateway.protocols.payload import Payload
from gateway.protocols.request import Api
from gateway.protocols.responses.answer_writer import new_response
from gateway.protocols.responses.events import FINAL_EVENTS, EventSequence
from gateway.protocols.responses.reasoning import is_gateways_reasoning
from gateway.protocols.responses.repairs import RELAYED
from gateway.protocols.responses.usage import read_usage
from gateway.protocols.stream import StreamCodec
from gateway.protocols.values import Json
from gateway.wire.frames import Frame, Framer
from gateway.wire.json_object import JsonObject

_OPENING_EVENTS = frozenset({"response.created", "response.queued", "response.in_progress"})
_AUDIO_DELTAS = frozenset({"response.audio.delta", "response.output_audio.delta"})
_MAX_OPEN_PARTS = 4096


class _Response(Struct, gc=False):
    id: Any = None
    model: Any = None
    usage: Any = None
    error: Any = None
    output: Any = None
    service_tier: Any = None


class _Event(Struct, gc=False):
    type: str = ""
    sequence_number: int | None = None
    output_index: int | None = None
    content_index: int | None = None
    summary_index: int | None = None
    delta: Any = None
    response: _Response | None = None


_decode_event = msgspec.json.Decoder(_Event).decode


class ResponsesRelay(Relay):
    api = Api.RESPONSES
    max_tokens_paths = (("max_output_tokens",),)
    repair_rules = RELAYED
    read_usage = staticmethod(read_usage)
    stores_answers = True

    def clean_history(self, body: JsonObject) -> JsonObject:
        return clean_list(body, "input", _clean_item)

    def stream(self, payload: Payload, prompt_tokens: int | None) -> StreamCodec:
        return _RelayedStream(self.framer(), payload)


def _clean_item(item: JsonObject) -> JsonObject | None:
    return None if is_gateways_reasoning(item) else with_plain_id(item, "call_id")


class _RelayedStream(StreamCodec):
    """Output arrives as deltas, and is repeated in full when its part, its item and the response end.

    A backend may skip any of these steps, so each is counted only for what it adds to the earlier ones.
    """

    def __init__(self, framer: Framer, payload: Payload) -> None:
        super().__init__(framer)
        self._payload = payload
        self._last_relayed = b"{}"
        self._counted: dict[int | None, dict[int, int]] = defaultdict(lambda: defaultdict(int))
        """The size counted so far, by output index and then by part index."""

    def handle(self, frame: Frame) -> bytes:
        kind = frame.event or _decode_event(frame.data).type or "error"
        if kind.endswith(".delta"):
            event = _decode_event(frame.data)
            self._count(event, media_size(event.delta) if kind in _AUDIO_DELTAS else output_size(event.delta))
        elif kind in _OPENING_EVENTS or kind in FINAL_EVENTS:
            self._read_response(kind, _decode_event(frame.data).response or _Response())
        elif kind == "error":
            raise error_from_json(msgspec.json.decode(frame.data))
        elif kind.startswith("response."):
            self.started |= not kind.endswith(".added")
            self._count_repeated(kind, decode_relayed(frame.data, Json))
        self._last_relayed = frame.data
        return frame.raw

    def write_error(self, error: GatewayError) -> bytes:
        events = EventSequence(self._next_number())
        response = new_response(JsonObject({}), self.model or self._payload.model)
        if self.stored_id:
            return events.failure(response | {"id": self.stored_id}, error)
        return events.opening(response) + events.failure(response, error)

    def _read_response(self, kind: str, response: _Response) -> None:
        if kind == "response.created" and self.started:
            raise second_message_start()
        self.model = response.model if type(response.model) is str else self.model
        self.count_output(output_size(response.output) - self.size)
        self.report_usage(with_service_tier(read_usage(response.usage), response.service_tier))
        if kind == "response.failed":
            raise error_from_json({"error": response.error or "The response failed."})
        self.stored_id = self.stored_id or (response.id if type(response.id) is str else None)
        self.finished = kind in FINAL_EVENTS

    def _count(self, event: _Event, size: int) -> None:
        self.count_output(size)
        parts = self._counted[event.output_index]
        parts[event.content_index or event.summary_index or 0] += size
        if len(self._counted) + len(parts) > _MAX_OPEN_PARTS:
            self._counted.clear()  # Output that is repeated after this is counted twice.

    def _count_repeated(self, kind: str, fields: Json) -> None:
        event = msgspec.convert(fields, _Event)
        parts = self._counted[event.output_index]
        part = event.content_index or event.summary_index or 0
        counted = sum(parts.values()) if "item" in fields else parts[part]
        self._count(event, max(output_size(fields) - counted, 0))
        if kind == "response.output_item.done":
            self._counted.pop(event.output_index, None)

    def _next_number(self) -> int:
        try:
            last = _decode_event(self._last_relayed).sequence_number
        except MALFORMED:
            return 0
        return 0 if last is None else last + 1
