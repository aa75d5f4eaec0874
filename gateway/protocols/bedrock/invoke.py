"""The Messages API over Bedrock's invoke calls, which wrap each streamed event in a binary frame."""

from collections.abc import Iterator

import msgspec

from gateway.protocols.anthropic.events import event_type
from gateway.protocols.anthropic.relay import MessagesRelay
from gateway.protocols.anthropic.translator import AnthropicTranslator
from gateway.protocols.bedrock.errors import stream_error
from gateway.wire.event_stream import EventStreamFramer
from gateway.wire.frames import Frame


class _Chunk(msgspec.Struct, gc=False):
    event: bytes = msgspec.field(name="bytes")


_decode_chunk = msgspec.json.Decoder(_Chunk).decode


class InvokeFramer:
    """Yields the frames that Anthropic's own stream would have had."""

    def __init__(self) -> None:
        self._frames = EventStreamFramer(stream_error)

    def feed(self, data: bytes) -> Iterator[Frame]:
        for frame in self._frames.feed(data):
            if frame.event == "chunk":
                # A line break is only white space in JSON, but it would end the field in SSE.
                event = _decode_chunk(frame.data).event.translate(None, b"\r\n")
                if (name := event_type(event)).isidentifier():
                    yield Frame(event, name, b"event: %b\ndata: %b\n\n" % (name.encode(), event))

    def close(self) -> list[Frame]:
        return self._frames.close()


class InvokeRelay(MessagesRelay):
    framer = InvokeFramer


class InvokeTranslator(AnthropicTranslator):
    framer = InvokeFramer
