"""A Responses client on a backend that speaks another API."""

from gateway.core.chat import Answer
from gateway.protocols.request import ClientTranslator, Request, StreamWriter
from gateway.protocols.responses.answer_writer import write_answer
from gateway.protocols.responses.request_reader import read_request
from gateway.protocols.responses.stream_writer import ResponsesWriter
from gateway.protocols.values import Json
from gateway.wire.json_object import JsonObject

_FIELD_NAMES = {"messages": "input", "max_tokens": "max_output_tokens", "response_format": "text.format"}


class ResponsesClient(ClientTranslator):
    read_request = staticmethod(read_request)

    def write_answer(self, request: Request, answer: Answer) -> Json:
        return write_answer(request.body, answer)

    def stream_writer(self, request: Request, prompt_tokens: int | None) -> StreamWriter:
        return ResponsesWriter(request.body)

    def field_name(self, name: str, body: JsonObject) -> str:
        return _FIELD_NAMES.get(name, name)
