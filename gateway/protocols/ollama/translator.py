"""Every chat API, on Ollama's `/api/chat`."""

from gateway.protocols.codec import Translator
from gateway.protocols.ollama.answer_reader import OllamaReader, read_answer
from gateway.protocols.ollama.request_writer import MAX_TOKENS_PATHS, write_request
from gateway.protocols.repairs import body_repair, dropping, when
from gateway.wire.frames import LineFramer


class OllamaTranslator(Translator):
    max_tokens_paths = MAX_TOKENS_PATHS
    # Coding agents ask every model to reason. Other engines ignore that where it does not apply.
    repair_rules = (when(r"does not support thinking$", body_repair("no_thinking", dropping("think"))),)
    framer = LineFramer
    write_request = staticmethod(write_request)
    read_answer = staticmethod(read_answer)
    stream_reader = OllamaReader
