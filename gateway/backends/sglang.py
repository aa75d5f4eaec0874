"""SGLang."""

from typing import Any

from msgspec import Struct

from gateway.backends.base import Headers
from gateway.backends.engine import OneModelEngine, TokenIds, chat_fields, engine_codecs, from_engine
from gateway.core.errors import unsupported
from gateway.core.tokens import ChatQuery, Query, Tokenized
from gateway.tokenization.ids import check_id_range
from gateway.tokenization.styles import SGLANG


class _Tokens(Struct):
    """Its `max_model_len` is left unread: that is the tokenizer's limit, not the server's."""

    tokens: TokenIds


class _Text(Struct):
    text: str


class Sglang(OneModelEngine):
    provider = "sglang"
    codecs = engine_codecs()
    render_style = SGLANG
    always_tokenizes = True

    def health_path(self) -> str:
        return f"{self.api_path}/models"  # /health generates a token.

    async def tokenize(self, query: Query, model: str, headers: Headers) -> Tokenized:
        if query.return_token_strs:
            raise self.cannot("give token strings", "return_token_strs")
        if isinstance(query, ChatQuery):
            fields = self._chat_fields(query)
        else:
            fields = {"prompt": query.prompt, "add_special_tokens": query.add_special_tokens is not False}
        answer = await self.ask("/tokenize", {"model": model, **fields}, _Tokens, headers)
        return from_engine(query, answer.tokens, max_model_len=await self.recent_window(model))

    async def detokenize(
        self, tokens: list[int], skip_special_tokens: bool, model: str, headers: Headers
    ) -> str:
        check_id_range(tokens)
        body = {"model": model, "tokens": tokens, "skip_special_tokens": skip_special_tokens}
        return (await self.ask("/detokenize", body, _Text, headers)).text

    def _chat_fields(self, query: ChatQuery) -> dict[str, Any]:
        """SGLang renders as it generates, unless `add_generation_prompt` is sent."""
        self.require_plain_chat(query)
        fields = chat_fields(query)
        if not query.continue_final_message:
            if query.add_special_tokens is not None:
                fields.setdefault("add_generation_prompt", True)  # The other option counts only with this.
            return fields
        if query.add_special_tokens:
            raise self.cannot("add special tokens to a message that it continues", "add_special_tokens")
        final = query.messages[-1] if query.messages else {}
        if final.get("role") != "assistant" or not isinstance(final.get("content"), str):
            message = "SGLang can continue only an assistant's message whose content is a string."
            raise unsupported(message, "continue_final_message")
        if query.add_generation_prompt is False:
            del fields["add_generation_prompt"]  # It refuses the very pair that other engines require.
        return fields
