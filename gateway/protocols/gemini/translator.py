"""Every chat API, on Gemini."""

from gateway.core.chat import Answer, Chat, Issuer
from gateway.protocols.codec import Translator
from gateway.protocols.gemini.answer_reader import GeminiFramer, GeminiReader, read_answer
from gateway.protocols.gemini.request_writer import write_request
from gateway.protocols.gemini.retry_rewrites import RETRY_REWRITES
from gateway.protocols.stream import StreamReader
from gateway.protocols.values import Json
from gateway.wire.frames import Framer


class GeminiTranslator(Translator):
    max_tokens_paths = (("generationConfig", "maxOutputTokens"),)
    retry_rewrites = RETRY_REWRITES

    def __init__(self, issuer: Issuer) -> None:
        self._issuer: Issuer = issuer
        """AI Studio and Vertex AI refuse each other's signatures."""

    def framer(self) -> Framer:
        return GeminiFramer()

    def write_request(self, chat: Chat, model: str, stream: bool) -> Json:
        return write_request(chat, self._issuer)

    def read_answer(self, answer: Json, model: str) -> Answer:
        return read_answer(answer, model, self._issuer)

    def stream_reader(self, model: str) -> StreamReader:
        return GeminiReader(model, self._issuer)
