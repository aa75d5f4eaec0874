"""Every chat API, on Gemini."""

from typing import Any

import msgspec

from gateway.core.chat import Answer, Chat, Issuer
from gateway.protocols.answers import answer_from
from gateway.protocols.format import Translator
from gateway.protocols.gemini.reader import GeminiFramer, GeminiReader, Response
from gateway.protocols.gemini.request import write_request
from gateway.protocols.stream import StreamReader
from gateway.wire.frames import Framer


class GeminiTranslator(Translator):
    max_tokens_paths = (("generationConfig", "maxOutputTokens"),)

    def __init__(self, issuer: Issuer) -> None:
        self._issuer: Issuer = issuer
        """AI Studio and Vertex AI refuse each other's signatures."""

    def framer(self) -> Framer:
        return GeminiFramer()

    def write_request(self, chat: Chat, model: str, stream: bool) -> dict[str, Any]:
        return write_request(chat, self._issuer)

    def read_answer(self, answer: dict[str, Any], model: str) -> Answer:
        reader, response = GeminiReader(model, self._issuer), msgspec.convert(answer, Response)
        return answer_from(
            reader.read_response(response) + reader.end("stop" if response.candidates else None)
        )

    def stream_reader(self, model: str) -> StreamReader:
        return GeminiReader(model, self._issuer)
