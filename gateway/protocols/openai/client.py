"""A chat completions client on a backend that speaks another API."""

from gateway.core.chat import Answer
from gateway.protocols.openai.answer_writer import write_answer
from gateway.protocols.openai.relay import wants_usage
from gateway.protocols.openai.request_reader import read_request
from gateway.protocols.openai.stream_writer import ChunkWriter
from gateway.protocols.request import ClientTranslator, Request, StreamWriter
from gateway.protocols.values import Json
from gateway.wire.json_object import JsonObject


class OpenAIChatClient(ClientTranslator):
    read_request = staticmethod(read_request)

    def write_answer(self, request: Request, answer: Answer) -> Json:
        return write_answer(answer)

    def stream_writer(self, request: Request, prompt_tokens: int | None) -> StreamWriter:
        return ChunkWriter(wants_usage(request))

    def field_name(self, name: str, body: JsonObject) -> str:
        if name == "max_tokens" and body.get("max_completion_tokens") is not None:
            return "max_completion_tokens"
        return name
