"""Claude's own API through Bedrock's invoke calls, whose streams wrap each event in a binary one."""

from collections.abc import Iterable, Iterator

import msgspec

from gateway.protocols.anthropic.relay import MessagesRelay
from gateway.protocols.anthropic.translator import AnthropicTranslator
from gateway.protocols.bedrock.errors import stream_error
from gateway.wire.event_stream import EventStreamFramer
from gateway.wire.frames import Frame, Framer


class _Chunk(msgspec.Struct, gc=False):
    event: bytes = msgspec.field(name="bytes")


class _Typed(msgspec.Struct, gc=False):
    type: str = ""


_decode_chunk = msgspec.json.Decoder(_Chunk).decode
_decode_type = msgspec.json.Decoder(_Typed).decode


class InvokeFramer:
    """Yields the frames that Anthropic's own stream would have had."""

    def __init__(self) -> None:
        self._frames = EventStreamFramer(stream_error)

    def feed(self, data: bytes) -> Iterator[Frame]:
        return _unwrapped(self._frames.feed(data))

    def close(self) -> list[Frame]:
        return self._frames.close()


def _unwrapped(frames: Iterable[Frame]) -> Iterator[Frame]:
    for frame in frames:
        if frame.event == "chunk":
            # In JSON a line break is only spacing, and in SSE it would end the field.
            data = _decode_chunk(frame.data).event.translate(None, b"\r\n")
            if (name := _decode_type(data).type).isidentifier():
                yield Frame(data, name, b"event: %b\ndata: %b\n\n" % (name.encode(), data))


class InvokeRelay(MessagesRelay):
    def framer(self) -> Framer:
        return InvokeFramer()


class InvokeTranslator(AnthropicTranslator):
    def framer(self) -> Framer:
        return InvokeFramer()
