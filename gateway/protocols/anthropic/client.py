"""A Messages client, such as Claude Code, on a backend that speaks another API."""

from gateway.core.chat import Answer
from gateway.protocols.anthropic.answer_writer import write_answer
from gateway.protocols.anthropic.request_reader import read_request
from gateway.protocols.anthropic.stream_writer import MessagesWriter
from gateway.protocols.request import ClientTranslator, Request, StreamWriter
from gateway.protocols.values import Json


class MessagesClient(ClientTranslator):
    read_request = staticmethod(read_request)

    def write_answer(self, request: Request, answer: Answer) -> Json:
        return write_answer(answer)

    def stream_writer(self, request: Request, prompt_tokens: int | None) -> StreamWriter:
        return MessagesWriter(prompt_tokens)
