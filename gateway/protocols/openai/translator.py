"""Messages and Responses clients on a backend that speaks chat completions."""

from collections.abc import Sequence

from msgspec.structs import replace

from gateway.core.chat import Chat
from gateway.protocols.codec import Translator
from gateway.protocols.fields import Fields
from gateway.protocols.openai.answer_reader import ChunkReader, read_answer
from gateway.protocols.openai.relay import MAX_TOKENS_PATHS
from gateway.protocols.openai.repairs import RELAYED, TRANSLATED
from gateway.protocols.openai.request_writer import write_request
from gateway.protocols.payload import Payload
from gateway.protocols.repairs import Repair, Rule, when_field_is_refused, without
from gateway.protocols.request import Api
from gateway.protocols.stops import checked_stops
from gateway.protocols.values import Json


class OpenAIChatTranslator(Translator):
    """With `hosted`, it leaves out the engines' extensions, which OpenAI and Azure reject."""

    api = Api.CHAT
    max_tokens_paths = MAX_TOKENS_PATHS
    repair_rules: Sequence[Rule] = TRANSLATED
    can_forbid_parallel_calls = True
    read_answer = staticmethod(read_answer)
    stream_reader = ChunkReader

    def __init__(self, *, hosted: bool = False) -> None:
        self._hosted = hosted
        self.limits_tool_names = hosted

    def write_request(self, chat: Chat, model: str, stream: bool) -> Json:
        return write_request(chat, model, stream, self._hosted)


class _RelayWithCutAnswer(OpenAIChatTranslator):
    """A chat client's body is relayed, but the answer goes through the neutral form, to be cut there."""

    repair_rules = RELAYED


_RELAY_WITH_CUT_ANSWER = _RelayWithCutAnswer()


def _cut_at_stops(payload: Payload) -> Payload:
    body = payload.body
    if payload.codec.api is not Api.CHAT or "stop" not in body:
        return payload
    stops = checked_stops(Fields(body).text_or_texts("stop"))
    if not stops:
        return payload.with_body(without(body, "stop"))
    is_relayed = payload.request.api is Api.CHAT
    tools = Fields(body).children("tools")
    has_other_calls = body.get("functions") or any(tool.get("type") != "function" for tool in tools)
    if payload.request.choices > 1 or body.get("logprobs") or body.get("audio") or has_other_calls:
        return payload  # The neutral form has no place for these.
    codec = _RELAY_WITH_CUT_ANSWER if is_relayed else payload.codec
    return replace(payload, codec=codec, body=without(body, "stop"), stops=stops)


WHEN_STOP_IS_REFUSED = when_field_is_refused(stop=Repair("stop", _cut_at_stops))
