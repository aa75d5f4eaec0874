"""Messages for a backend that speaks them: bytes pass, and are only watched."""

from typing import Any

import msgspec

from gateway.core.errors import GatewayError
from gateway.protocols.anthropic.errors import error_event
from gateway.protocols.anthropic.events import read_event
from gateway.protocols.anthropic.history import without_foreign_signatures
from gateway.protocols.anthropic.usage import read_opening_usage, read_usage
from gateway.protocols.errors import error_from_json
from gateway.protocols.format import Format, Payload, Reply
from gateway.protocols.request import Api, Request
from gateway.protocols.stream import StreamCodec
from gateway.wire.frames import Frame
from gateway.wire.json_object import JsonObject


class _Answer(msgspec.Struct, gc=False):
    model: Any = None
    usage: Any = None
    error: Any = None


_decode_answer = msgspec.json.Decoder(_Answer).decode


class MessagesRelay(Format):
    api = Api.MESSAGES
    max_tokens_paths = (("max_tokens",),)

    def encode(self, request: Request, model: str) -> JsonObject:
        body = without_foreign_signatures(request.body)
        return body if body.get("model") == model else body.changed({"model": model})

    def reply(self, payload: Payload, body: bytes) -> Reply:
        answer = _decode_answer(body)
        if answer.error:
            raise error_from_json({"error": answer.error})
        return Reply(body, answer.model if type(answer.model) is str else None, read_usage(answer.usage))

    def stream(self, payload: Payload, prompt_tokens: int | None) -> StreamCodec:
        return _RelayedStream(self.framer())


class _RelayedStream(StreamCodec):
    def handle(self, frame: Frame) -> bytes:
        event = read_event(frame)
        match event.type:
            case "content_block_delta":
                delta = event.delta
                if piece := delta.text or delta.thinking or delta.partial_json:
                    self.count_output(len(piece))
            case "content_block_start":
                # A text or thinking block starts empty, so a retry is still possible after it.
                self.started |= event.content_block["type"] not in ("text", "thinking")
            case "message_start":
                model = event.message.get("model")
                self.model = model if type(model) is str else None
                self.usage = read_opening_usage(event.message.get("usage"))
            case "message_delta":
                self.usage = read_usage(event.usage, self.usage)
            case "message_stop":
                self.finished = True
        return frame.raw

    def write_error(self, error: GatewayError) -> bytes:
        return error_event(error)
