"""Every chat API, on Ollama's `/api/chat`."""

from gateway.core.chat import Answer, Chat
from gateway.protocols.codec import Translator
from gateway.protocols.ollama.answer_reader import OllamaReader, read_answer
from gateway.protocols.ollama.request_writer import MAX_TOKENS_PATHS, write_request
from gateway.protocols.retry_rewrites import RetryRewrite, RetryRewrites, dropping
from gateway.protocols.stream import StreamReader
from gateway.protocols.values import Json
from gateway.wire.frames import Framer, LineFramer

# Coding agents ask every model to reason, and other engines take that as a hint.
_RETRY_REWRITES: RetryRewrites = (RetryRewrite(r"does not support thinking$", dropping("think")),)


class OllamaTranslator(Translator):
    max_tokens_paths = MAX_TOKENS_PATHS
    retry_rewrites = _RETRY_REWRITES

    def framer(self) -> Framer:
        return LineFramer()

    def write_request(self, chat: Chat, model: str, stream: bool) -> Json:
        return write_request(chat, model, stream)

    def read_answer(self, answer: Json, model: str) -> Answer:
        return read_answer(answer, model)

    def stream_reader(self, model: str) -> StreamReader:
        return OllamaReader(model)
