"""SGLang."""

from typing import Any

from msgspec import Struct

from gateway.backends.base import Headers
from gateway.backends.engine_metrics import MetricNames
from gateway.backends.engine_tokenizer import EngineTokenizer, Tokens, chat_fields, from_engine
from gateway.backends.openai_compatible import OpenAICompatible
from gateway.config.schema import BackendSettings
from gateway.core.errors import unsupported
from gateway.core.tokens import ChatQuery, Query, Tokenized
from gateway.tokenization.ids import check_id_range
from gateway.tokenization.styles import SGLANG
from gateway.wire.http import HttpClient


class Sglang(OpenAICompatible):
    provider = "sglang"
    render_style = SGLANG
    is_engine = always_tokenizes = accepts_any_model_name = True
    metric_names = MetricNames(
        "sglang", "num_running_reqs", "num_queue_reqs", "token_usage", "max_total_num_tokens"
    )

    def __init__(self, name: str, settings: BackendSettings, http: HttpClient) -> None:
        super().__init__(name, settings, http)
        self.health_path = self.route("/models")  # Its /health generates a token.
        self.tokenizer = _Tokenizer(self)


class _Text(Struct):
    text: str


class _Tokenizer(EngineTokenizer):
    async def tokenize(self, query: Query, model: str, headers: Headers) -> Tokenized:
        if query.return_token_strs:
            raise self._unsupported("give token strings", "return_token_strs")
        if isinstance(query, ChatQuery):
            fields = self._chat_fields(query)
        else:
            fields = {"prompt": query.prompt, "add_special_tokens": query.add_special_tokens is not False}
        answer = await self._call("/tokenize", Tokens, {"model": model, **fields}, headers)
        # The answer's own `max_model_len` is the tokenizer's limit, not the server's.
        return from_engine(query, answer.tokens, max_model_len=await self._window(model))

    async def detokenize(
        self, tokens: list[int], skip_special_tokens: bool, model: str, headers: Headers
    ) -> str:
        check_id_range(tokens)
        body = {"model": model, "tokens": tokens, "skip_special_tokens": skip_special_tokens}
        return (await self._call("/detokenize", _Text, body, headers)).text

    async def _reported_origin(self, model: str) -> object:
        return (await self._call("/get_model_info", dict[str, Any], None, {})).get("tokenizer_path")

    def _chat_fields(self, query: ChatQuery) -> dict[str, Any]:
        """SGLang renders as it generates, unless `add_generation_prompt` is sent."""
        self._require_plain_chat(query)
        fields = chat_fields(query)
        if not query.continue_final_message:
            if query.add_special_tokens is not None:
                fields.setdefault("add_generation_prompt", True)  # add_special_tokens needs it.
            return fields
        if query.add_special_tokens:
            raise self._unsupported("add special tokens to a message that it continues", "add_special_tokens")
        final = query.messages[-1] if query.messages else {}
        if final.get("role") != "assistant" or not isinstance(final.get("content"), str):
            message = "SGLang can continue only an assistant's message whose content is a string."
            raise unsupported(message, "continue_final_message")
        if query.add_generation_prompt is False:
            del fields["add_generation_prompt"]  # It refuses this pair, which others require.
        return fields
