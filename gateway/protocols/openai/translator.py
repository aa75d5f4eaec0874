"""Messages and Responses clients on a backend that speaks chat completions."""

from gateway.core.chat import Chat
from gateway.protocols.codec import Translator
from gateway.protocols.openai.answer_reader import ChunkReader, read_answer
from gateway.protocols.openai.relay import MAX_TOKENS_PATHS
from gateway.protocols.openai.request_writer import write_request
from gateway.protocols.openai.retry_rewrites import RETRY_REWRITES
from gateway.protocols.request import Api
from gateway.protocols.values import Json


class OpenAIChatTranslator(Translator):
    """With `hosted`, it leaves out the engines' extensions, which OpenAI and Azure reject."""

    api = Api.CHAT
    retry_rewrites = RETRY_REWRITES
    can_forbid_parallel_calls = True
    read_answer = staticmethod(read_answer)
    stream_reader = ChunkReader

    def __init__(self, *, hosted: bool = False) -> None:
        self._hosted = hosted
        self.limits_tool_names = hosted
        self.max_tokens_paths = (("max_completion_tokens",),) if hosted else MAX_TOKENS_PATHS

    def write_request(self, chat: Chat, model: str, stream: bool) -> Json:
        return write_request(chat, model, stream, self._hosted)
