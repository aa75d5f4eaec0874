"""Every chat API, on Bedrock's Converse."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from gateway.protocols.anthropic.thinking import refit_budget
from gateway.protocols.bedrock.answer_reader import ConverseReader, read_answer
from gateway.protocols.bedrock.claude import change_settings
from gateway.protocols.bedrock.errors import stream_error
from gateway.protocols.bedrock.repairs import RULES
from gateway.protocols.bedrock.request_writer import write_request
from gateway.protocols.codec import Translator
from gateway.protocols.payload import Payload
from gateway.protocols.plain_stream import PlainAnswerReader, WholeBodyFramer
from gateway.protocols.repairs import Repair, read_option, when, when_field_is_refused, with_option
from gateway.protocols.stops import checked_stops
from gateway.protocols.stream import StreamReader
from gateway.wire.event_stream import EventStreamFramer
from gateway.wire.frames import Framer
from gateway.wire.json_object import JsonObject


def _call_without_streaming(payload: Payload) -> Payload:
    is_affected = payload.request.stream and "toolConfig" in payload.body and payload.codec is not _PLAIN_CALL
    return replace(payload, codec=_PLAIN_CALL) if is_affected else payload


def _cut_at_stops(payload: Payload) -> Payload:
    stops = read_option(payload.body, "inferenceConfig", "stopSequences")
    if not isinstance(stops, list):
        return payload
    body = with_option(payload.body, "inferenceConfig", "stopSequences", None)
    return replace(payload, body=body, stops=checked_stops(stops))


class ConverseTranslator(Translator):
    max_tokens_paths = (("inferenceConfig", "maxTokens"),)
    repair_rules = (
        when(r"tool use in streaming mode", Repair("plain_call", _call_without_streaming)),
        when_field_is_refused(stop_sequences=Repair("stop", _cut_at_stops)),
        *RULES,
    )
    limits_tool_names = takes_cache_marks = True
    write_request = staticmethod(write_request)
    read_answer = staticmethod(read_answer)
    stream_reader: Callable[[str], StreamReader] = ConverseReader
    framer: Callable[[], Framer] = staticmethod(partial(EventStreamFramer, stream_error))

    def refit(self, payload: Payload) -> JsonObject:
        return change_settings(lambda settings: refit_budget(payload.with_body(settings)), payload.body)


class PlainCallTranslator(ConverseTranslator):
    """The client gets a stream, which is made from the model's plain answer."""

    stream_reader = staticmethod(partial(PlainAnswerReader, read_answer))
    framer = WholeBodyFramer


_PLAIN_CALL = PlainCallTranslator()
