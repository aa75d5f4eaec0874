"""Decodes the fields that the gateway needs from the events of an Anthropic stream."""

from typing import Any

import msgspec
from msgspec import Struct

from gateway.protocols.errors import error_from_json
from gateway.wire.frames import Frame


class Delta(Struct, frozen=True, gc=False):
    """The delta of a content block or of the message."""

    text: str | None = None
    thinking: str | None = None
    partial_json: str | None = None
    signature: str | None = None
    stop_reason: str | None = None
    stop_sequence: str | None = None


class StreamEvent(Struct, gc=False):
    type: str = ""
    index: int = 0
    delta: Delta = Delta()
    content_block: Any = None
    message: Any = None
    usage: Any = None
    error: Any = None


class _Typed(Struct, gc=False):
    type: str = ""


_KNOWN = ("message_start", "message_delta", "content_block_start", "content_block_delta", "error")
_decode = msgspec.json.Decoder(StreamEvent).decode


def event_type(data: bytes) -> str:
    return msgspec.json.decode(data, type=_Typed).type


def read_event(frame: Frame) -> StreamEvent:
    """An error event is raised."""
    try:
        event = _decode(frame.data)
    except msgspec.ValidationError:
        # A future kind of event may use the same field names with other types.
        event = StreamEvent(event_type(frame.data))
        if event.type in _KNOWN:
            raise
    if event.type == "error" or frame.event == "error" or (event.error and not event.type):
        raise error_from_json(msgspec.json.decode(frame.data))
    return event
