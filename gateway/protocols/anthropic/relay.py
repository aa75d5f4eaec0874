"""Relays Messages requests to a backend that speaks that API."""

import msgspec

from gateway.protocols.anthropic.cache_marks import with_cache_marks
from gateway.protocols.anthropic.errors import error_event
from gateway.protocols.anthropic.events import read_event
from gateway.protocols.anthropic.history import clean_history
from gateway.protocols.anthropic.repairs import RELAYED
from gateway.protocols.anthropic.thinking import refit_budget
from gateway.protocols.anthropic.usage import StreamUsage, read_usage
from gateway.protocols.codec import Relay
from gateway.protocols.errors import second_message_start
from gateway.protocols.output_size import output_size
from gateway.protocols.payload import Payload
from gateway.protocols.request import Api, Request
from gateway.protocols.stream import StreamCodec
from gateway.wire.frames import Frame, Framer
from gateway.wire.json_object import JsonObject


class MessagesRelay(Relay):
    model_family = "claude"
    api = Api.MESSAGES
    max_tokens_paths = (("max_tokens",),)
    repair_rules = RELAYED
    clean_history = staticmethod(clean_history)
    read_usage = staticmethod(read_usage)
    refit = staticmethod(refit_budget)

    def encode(self, request: Request, model: str) -> JsonObject:
        body = super().encode(request, model)
        return with_cache_marks(body) if request.caches_prompts else body

    def stream(self, payload: Payload, prompt_tokens: int | None) -> StreamCodec:
        return _RelayedStream(self.framer())


class _RelayedStream(StreamCodec):
    write_error = staticmethod(error_event)

    def __init__(self, framer: Framer) -> None:
        super().__init__(framer)
        self._counts = StreamUsage()
        self._has_begun = False

    def handle(self, frame: Frame) -> bytes:
        event = read_event(frame)
        match event.type:
            case "content_block_delta":
                # For an unknown kind of delta, decode the event again to count all of its fields.
                delta = event.delta
                piece = delta.text or delta.thinking or delta.partial_json
                self.count_output(output_size(piece or msgspec.json.decode(frame.data).get("delta")))
            case "content_block_start":
                block = event.content_block
                # An empty text or thinking block is not content, so a retry is still possible after it.
                self.started |= block["type"] not in ("text", "thinking")
                self.count_output(output_size(block.get("data") or block))  # Redacted thinking has `data`.
            case "message_start":
                if self._has_begun:
                    raise second_message_start()
                self._has_begun = True
                model = event.message.get("model")
                self.model = model if type(model) is str else None
                self.count_output(output_size(event.message.get("content")))
                self.report_usage(self._counts.open(event.message.get("usage")))
            case "message_delta" if event.usage:
                self.report_usage(self._counts.update(event.usage))
            case "message_stop":
                self.finished = True
        return frame.raw
