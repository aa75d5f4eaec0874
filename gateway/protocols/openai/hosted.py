"""The codecs for OpenAI's and Azure's own APIs, which reject the engines' extensions."""

from gateway.protocols.codec import BackendCodec
from gateway.protocols.openai.history import clean_hosted_history
from gateway.protocols.openai.relay import OpenAIRelay
from gateway.protocols.openai.translator import OpenAIChatTranslator
from gateway.protocols.request import Api


class _HostedRelay(OpenAIRelay):
    clean_history = staticmethod(clean_hosted_history)


HOSTED_CODECS: dict[Api, BackendCodec] = {
    Api.CHAT: _HostedRelay(Api.CHAT),
    Api.MESSAGES: OpenAIChatTranslator(hosted=True),
}
