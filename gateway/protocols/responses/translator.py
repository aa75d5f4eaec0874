"""Chat and Messages clients on a backend that speaks Responses."""

from gateway.core.chat import Answer
from gateway.protocols.codec import Translator
from gateway.protocols.request import Api
from gateway.protocols.responses.answer_reader import ResponseReader, read_answer
from gateway.protocols.responses.repairs import TRANSLATED
from gateway.protocols.responses.request_writer import write_request
from gateway.protocols.values import Json


class ResponsesTranslator(Translator):
    api = Api.RESPONSES
    max_tokens_paths = (("max_output_tokens",),)
    repair_rules = TRANSLATED
    can_forbid_parallel_calls = limits_tool_names = True
    takes_stops = False
    write_request = staticmethod(write_request)

    def __init__(self, client: Api) -> None:
        # A call's id is the only place for a signature that every chat client sends back.
        self._signs_calls = client is Api.CHAT
        self.stream_reader = lambda model: ResponseReader(model, self._signs_calls)

    def read_answer(self, answer: Json, model: str) -> Answer:
        return read_answer(answer, model, self._signs_calls)
