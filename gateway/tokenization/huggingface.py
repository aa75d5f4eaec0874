"""A Hugging Face tokenizer together with its chat templates."""

from typing import Any

from gateway.core.errors import GatewayError
from gateway.core.tokens import ChatQuery
from gateway.tokenization.base import Encoded, TextTokenizer
from gateway.tokenization.chat import llamacpp, sglang, vllm
from gateway.tokenization.chat.request import Prompt
from gateway.tokenization.chat.template import ChatTemplate, ChatTemplates
from gateway.tokenization.estimate import transcript
from gateway.tokenization.offsets import Offsets
from gateway.tokenization.stream import TokenDecoder
from gateway.tokenization.styles import VLLM, RenderStyle
from gateway.tokenization.vocabulary import Vocabulary, token_text

_RENDERERS = {"vllm": vllm.render, "llamacpp": llamacpp.render, "sglang": sglang.render}


class HuggingFaceTokenizer(TextTokenizer):
    takes_templates = True

    def __init__(self, source: str, vocabulary: Vocabulary, templates: dict[str, str]) -> None:
        self.eos_token_ids = vocabulary.eos_token_ids
        self._source = source
        self._vocabulary = vocabulary
        self._template_sources = templates
        compiled = {
            name: ChatTemplate(text, vocabulary.named_tokens, vocabulary.adds_bos)
            for name, text in templates.items()
            if name in ("default", "tool_use")  # Only a request's `chat_template` selects any other.
        }
        default = compiled.get("default")
        self._templates = ChatTemplates(default, compiled.get("tool_use", default)) if default else None
        self._is_sure = not any(
            name in text for name in vocabulary.unsure_names for text in templates.values()
        )

    def offsets(self, text: str, add_special_tokens: bool, style: RenderStyle = VLLM) -> Offsets:
        return self._vocabulary.offsets(text, add_special_tokens, style.follows_tokenizer_class)

    def info(self) -> dict[str, Any]:
        vocabulary, templates = self._vocabulary, self._template_sources
        info = {
            name: [token_text(item) for item in value] if isinstance(value, list) else token_text(value)
            for name, value in vocabulary.settings.tokenizer.items()
            if not name.endswith("_file")
        }
        if additional := info.pop("additional_special_tokens", None):
            info["extra_special_tokens"] = info.get("extra_special_tokens") or additional
        info.setdefault("tokenizer_class", "TokenizersBackend")
        info.setdefault("vocab_size", vocabulary.size)
        return {
            **info,
            **vocabulary.named_tokens,
            "added_tokens_decoder": {str(token): text for token, text in vocabulary.added_tokens.items()},
            "chat_template": dict(templates) if set(templates) - {"default"} else templates.get("default"),
            # Clients have no business with the server's folders.
            "name_or_path": self._source.rpartition("/")[2] if self._source[0] == "/" else self._source,
        }

    def _render(self, query: ChatQuery, style: RenderStyle) -> Prompt:
        if self._templates is None:
            return super()._render(query, style)
        try:
            prompt = _RENDERERS[style.shaping](self._templates, query)
        except GatewayError:
            # With its media or the request's own template, the engine might not refuse this chat.
            text, media = transcript(query)
            if media or query.extra.get("chat_template"):
                return Prompt(text, exact=False, media=media)
            raise
        prompt.exact &= self._is_sure
        return prompt

    def _encode(self, text: str, add_special_tokens: bool, style: RenderStyle) -> Encoded:
        return self._vocabulary.encode(text, add_special_tokens, style.follows_tokenizer_class)

    def _decode(self, tokens: list[int], skip_special_tokens: bool) -> str:
        return self._vocabulary.decode(tokens, skip_special_tokens)

    def _has(self, token: int) -> bool:
        return self._vocabulary.has(token)

    def _piece(self, token: int) -> bytes:
        return self._vocabulary.piece(token)

    def _special_ids(self) -> frozenset[int]:
        return self._vocabulary.special_ids

    def _token_strs(self, tokens: list[int]) -> list[str]:
        return self._vocabulary.entries(tokens)

    def _token_decoder(self) -> TokenDecoder:
        return self._vocabulary.token_decoder()
