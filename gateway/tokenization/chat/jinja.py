"""Renders a chat with a model's Jinja template, after reshaping it as the engine does."""

from gateway.core.errors import GatewayError
from gateway.core.tokens import ChatQuery
from gateway.tokenization.chat import llamacpp, sglang, vllm
from gateway.tokenization.chat.request import Prompt
from gateway.tokenization.chat.template import ChatTemplate, ChatTemplates
from gateway.tokenization.estimate import transcript
from gateway.tokenization.huggingface import HuggingFaceVocabulary
from gateway.tokenization.styles import RenderStyle

_ENGINES = {"vllm": vllm.render, "llamacpp": llamacpp.render, "sglang": sglang.render}


class JinjaRenderer:
    def __init__(self, sources: dict[str, str], vocabulary: HuggingFaceVocabulary) -> None:
        self.chat_template = sources if len(sources) > 1 else sources["default"]
        default = tool_use = ChatTemplate(sources["default"], vocabulary.named_tokens, vocabulary.adds_bos)
        if "tool_use" in sources:
            tool_use = ChatTemplate(sources["tool_use"], vocabulary.named_tokens, vocabulary.adds_bos)
        self._templates = ChatTemplates(default, tool_use)
        self._is_exact = not any(name in text for name in vocabulary.guessed for text in sources.values())

    def render(self, query: ChatQuery, style: RenderStyle) -> Prompt:
        has_own_template = bool(query.extra.get("chat_template"))
        try:
            prompt = _ENGINES[style.engine](self._templates, query)
        except GatewayError:
            # The engine also has the media and the request's own template, so it may accept this chat.
            text, media = transcript(query)
            if media or has_own_template:
                return Prompt([text], exact=False, media=media)
            raise
        prompt.exact &= self._is_exact and not has_own_template
        return prompt
