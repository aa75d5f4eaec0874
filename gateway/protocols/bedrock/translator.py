"""Every chat API, on Bedrock's Converse."""

from functools import partial

from gateway.protocols.anthropic.thinking import refit_budget
from gateway.protocols.bedrock.answer_reader import ConverseReader, read_answer
from gateway.protocols.bedrock.claude import change_settings
from gateway.protocols.bedrock.errors import stream_error
from gateway.protocols.bedrock.request_writer import write_request
from gateway.protocols.bedrock.retry_rewrites import RETRY_REWRITES
from gateway.protocols.codec import Translator
from gateway.protocols.payload import Payload
from gateway.wire.event_stream import EventStreamFramer
from gateway.wire.json_object import JsonObject


class ConverseTranslator(Translator):
    max_tokens_paths = (("inferenceConfig", "maxTokens"),)
    retry_rewrites = RETRY_REWRITES
    limits_tool_names = True
    write_request = staticmethod(write_request)
    read_answer = staticmethod(read_answer)
    stream_reader = ConverseReader
    framer = staticmethod(partial(EventStreamFramer, stream_error))

    def refit(self, payload: Payload) -> JsonObject:
        return change_settings(lambda settings: refit_budget(payload.with_body(settings)), payload.body)
