"""Every chat API, on Bedrock's Converse."""

from gateway.core.chat import Answer, Chat
from gateway.protocols.anthropic.thinking import refit_budget
from gateway.protocols.bedrock.answer_reader import ConverseReader, read_answer
from gateway.protocols.bedrock.claude import RETRY_REWRITES, change_settings
from gateway.protocols.bedrock.errors import stream_error
from gateway.protocols.bedrock.mixed_turns import MIXED_TURNS
from gateway.protocols.bedrock.request_writer import write_request
from gateway.protocols.codec import Translator
from gateway.protocols.payload import Payload
from gateway.protocols.stream import StreamReader
from gateway.protocols.values import Json
from gateway.wire.event_stream import EventStreamFramer
from gateway.wire.frames import Framer
from gateway.wire.json_object import JsonObject


class ConverseTranslator(Translator):
    max_tokens_paths = (("inferenceConfig", "maxTokens"),)
    retry_rewrites = (*RETRY_REWRITES, *MIXED_TURNS)
    limits_tool_names = True

    def framer(self) -> Framer:
        return EventStreamFramer(stream_error)

    def refit(self, payload: Payload) -> JsonObject:
        return change_settings(lambda settings: refit_budget(settings, payload.request), payload.body)

    def write_request(self, chat: Chat, model: str, stream: bool) -> Json:
        return write_request(chat, model)

    def read_answer(self, answer: Json, model: str) -> Answer:
        return read_answer(answer, model)

    def stream_reader(self, model: str) -> StreamReader:
        return ConverseReader(model)
