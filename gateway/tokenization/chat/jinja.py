"""Renders a chat with a model's Jinja template, after reshaping it as the engine does."""

from gateway.core.tokens import ChatQuery
from gateway.tokenization.chat import llamacpp, sglang, vllm
from gateway.tokenization.chat.request import RenderedChat, Renderer
from gateway.tokenization.chat.template import ChatTemplate, ChatTemplates
from gateway.tokenization.huggingface import HuggingFaceVocabulary
from gateway.tokenization.images.processors import find_processor
from gateway.tokenization.styles import Engine

_ENGINES = {"vllm": vllm.render, "llamacpp": llamacpp.render, "sglang": sglang.render}


class JinjaRenderer(Renderer):
    def __init__(
        self, sources: dict[str, str], vocabulary: HuggingFaceVocabulary, engine: Engine, is_exact: bool
    ) -> None:
        """Without `is_exact`, the engine does not use this template, so it gives only estimates."""
        self.chat_template = sources if len(sources) > 1 else sources["default"]
        self.image_processor = find_processor(vocabulary.settings.model_type, vocabulary.settings.processor)
        uses_guessed_token = any(name in text for name in vocabulary.guessed for text in sources.values())
        self.is_exact = is_exact and not uses_guessed_token
        default = tool_use = ChatTemplate(sources["default"], vocabulary.named_tokens, vocabulary.adds_bos)
        if "tool_use" in sources:
            tool_use = ChatTemplate(sources["tool_use"], vocabulary.named_tokens, vocabulary.adds_bos)
        self._templates = ChatTemplates(default, tool_use)
        self._render = _ENGINES[engine]

    def render(self, query: ChatQuery) -> RenderedChat:
        return self._render(self._templates, query)
