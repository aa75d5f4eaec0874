"""Every chat API, on Ollama's `/api/chat`."""

from gateway.core.chat import (
    Answer,
    Chat,
)
from gateway.protocols.format import Translator
from gateway.protocols.ollama.answer_reader import OllamaReader, read_answer
from gateway.protocols.ollama.request_writer import MAX_TOKENS_PATHS, write_request
from gateway.protocols.stream import StreamReader
from gateway.protocols.values import Json
from gateway.wire.frames import Framer, LineFramer


class OllamaTranslator(Translator):
    max_tokens_paths = MAX_TOKENS_PATHS

    def framer(self) -> Framer:
        return LineFramer()

    def write_request(self, chat: Chat, model: str, stream: bool) -> Json:
        return write_request(chat, model, stream)

    def read_answer(self, answer: Json, model: str) -> Answer:
        return read_answer(answer, model)

    def stream_reader(self, model: str) -> StreamReader:
        return OllamaReader(model)
