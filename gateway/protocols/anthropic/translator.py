"""Any client on a backend that speaks Anthropic's Messages API."""

from gateway.core.chat import Answer, Chat
from gateway.protocols.anthropic.answer_reader import MessagesReader, read_answer
from gateway.protocols.anthropic.request_writer import write_request
from gateway.protocols.anthropic.retry_rewrites import TRANSLATED
from gateway.protocols.anthropic.thinking import refit_budget
from gateway.protocols.codec import Translator
from gateway.protocols.payload import Payload
from gateway.protocols.request import Api
from gateway.protocols.stream import StreamReader
from gateway.protocols.values import Json
from gateway.wire.json_object import JsonObject


class AnthropicTranslator(Translator):
    api = Api.MESSAGES
    max_tokens_paths = (("max_tokens",),)
    retry_rewrites = TRANSLATED
    can_forbid_parallel_calls = True

    def refit(self, payload: Payload) -> JsonObject:
        return refit_budget(payload.body, payload.request)

    def write_request(self, chat: Chat, model: str, stream: bool) -> Json:
        return write_request(chat, model, stream)

    def read_answer(self, answer: Json, model: str) -> Answer:
        return read_answer(answer, model)

    def stream_reader(self, model: str) -> StreamReader:
        return MessagesReader(model)
