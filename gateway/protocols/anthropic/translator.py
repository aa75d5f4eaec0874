"""Any client on a backend that speaks Anthropic's Messages API."""

from gateway.protocols.anthropic.answer_reader import MessagesReader, read_answer
from gateway.protocols.anthropic.repairs import TRANSLATED
from gateway.protocols.anthropic.request_writer import write_request
from gateway.protocols.anthropic.thinking import refit_budget
from gateway.protocols.codec import Translator
from gateway.protocols.request import Api


class AnthropicTranslator(Translator):
    model_family = "claude"
    api = Api.MESSAGES
    max_tokens_paths = (("max_tokens",),)
    repair_rules = TRANSLATED
    can_forbid_parallel_calls = takes_cache_marks = True
    write_request = staticmethod(write_request)
    read_answer = staticmethod(read_answer)
    stream_reader = MessagesReader
    refit = staticmethod(refit_budget)
