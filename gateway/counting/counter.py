"""One target's tokens, from the best source that it has: its tokenizer, its engine, or its provider."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from gateway.backends.base import Backend, Headers
from gateway.config.schema import BodyEdits
from gateway.core.errors import GatewayError, unsupported
from gateway.core.offload import offload_if_large
from gateway.core.tokens import PromptQuery, Query, Tokenized
from gateway.counting.prompts import conversation
from gateway.counting.source import TokenSource
from gateway.counting.trust import CountTrust, kind_of
from gateway.protocols.openai.client import OpenAIChatClient
from gateway.protocols.payload import Payload
from gateway.protocols.request import Api, Request
from gateway.wire.json_object import JsonObject

Detail: TypeAlias = Literal["count", "tokenize", "render"]
"""How much is wanted. Each names a method of `TokenSource`."""


@dataclass(slots=True)
class Sources:
    tokenizer: TokenSource | None
    """The one that the configuration names."""
    engine_of: Callable[[Backend], TokenSource | None]
    """A replica's own tokenizer, if it can be asked."""
    trust: CountTrust


@dataclass(slots=True)
class Counter:
    """Made for one request."""

    sources: Sources
    backend: Backend | None
    model: str
    edits: BodyEdits | None
    headers: Headers
    window: int | None
    is_strict: bool = False
    """The client reads no label, so it hears of an engine's failure rather than get distrusted ids."""

    @property
    def engine(self) -> TokenSource | None:
        return None if self.backend is None else self.sources.engine_of(self.backend)

    @property
    def source(self) -> TokenSource:
        if (source := self.sources.tokenizer or self.engine) is None:
            raise _no_source()
        return source

    async def of_prompt(self, query: PromptQuery, detail: Detail) -> Tokenized:
        if self.sources.tokenizer or self.engine or self.backend is None:
            return await self._ask(self.source, query, detail)
        # Providers count only conversations.
        if query.add_special_tokens is False:
            raise _cannot_honour("add_special_tokens")
        messages = [{"role": "user", "content": query.prompt}]
        body = JsonObject({"messages": messages, "return_token_strs": query.return_token_strs})
        return await self.of_chat(Request(Api.CHAT, body, translator=OpenAIChatClient()), detail)

    async def of_chat(self, request: Request, detail: Detail) -> Tokenized:
        """Exact if any source can be. Otherwise it is the tokenizer's estimate, or an error."""
        tokenizer, estimate, payload, size = self.sources.tokenizer, None, None, request.body.size
        # A tokenizer takes an OpenAI chat as it is, with options that no provider's format has.
        if tokenizer is None or not self._translates_chat(request):
            payload = await offload_if_large(size, self._encode, request)
        if tokenizer is not None:
            query = await offload_if_large(size, conversation, request, payload)
            estimate = await self._ask(tokenizer, query, detail)
            if estimate.origin != "estimate" or tokenizer.only_estimates_chats:
                return estimate
        try:
            return await self.ask_backend(
                request, payload or await offload_if_large(size, self._encode, request), detail
            )
        except GatewayError as error:
            if estimate is None or (error.status == 400 and not error.is_unsupported):
                raise
            if self.is_strict and not error.is_unsupported and self._distrusts(query):
                raise
            return estimate

    async def ask_backend(self, request: Request, payload: Payload | None, detail: Detail) -> Tokenized:
        if self.backend is not None and payload is not None and self.backend.can_count(payload):
            if request.api is Api.CHAT:
                _refuse_engine_options(request.body)
            try:
                return await self.backend.count(payload, self.headers)
            except GatewayError as error:
                # A server that only imitates a provider may lack its count route, and have /tokenize.
                if not error.is_unsupported or self.engine is None:
                    raise
        if (engine := self.engine) is None:
            raise _no_source()
        query = await offload_if_large(request.body.size, conversation, request, payload)
        return await self._ask(engine, query, detail)

    async def detokenize(self, tokens: list[int], skip_special_tokens: bool) -> str:
        return await self.source.detokenize(tokens, skip_special_tokens, self.model, self.headers)

    async def pieces(self, tokens: list[int]) -> list[bytes]:
        return await self.source.pieces(tokens, self.model, self.headers)

    async def info(self) -> dict[str, Any]:
        return await self.source.info(self.model, self.headers)

    def _translates_chat(self, request: Request) -> bool:
        backend = self.backend
        return (
            request.api is Api.CHAT and backend is not None and backend.codecs[Api.CHAT].api is not Api.CHAT
        )

    def _encode(self, request: Request) -> Payload | None:
        if self.backend is None:
            return None
        if self._translates_chat(request):
            _refuse_engine_options(request.body)
        return self.backend.encode(request, self.model, self.edits)

    async def _ask(self, source: TokenSource, query: Query, detail: Detail) -> Tokenized:
        result: Tokenized = await getattr(source, detail)(query, self.model, self.headers)
        if source.is_local and self._distrusts(query):
            result.origin = "estimate"
        return result

    def _distrusts(self, query: Query) -> bool:
        return kind_of(query) in self.sources.trust.distrusted


def _refuse_engine_options(body: JsonObject) -> None:
    for name in ("add_special_tokens", "return_token_strs", "chat_template_kwargs", "chat_template"):
        if body.get(name):
            raise _cannot_honour(name)
    if body.get("add_generation_prompt") is False and not body.get("continue_final_message"):
        raise _cannot_honour("add_generation_prompt")


def _cannot_honour(option: str) -> GatewayError:
    return unsupported(
        f"This model's backend cannot honour {option}. Set a `tokenizer` on the model.", option
    )


def _no_source() -> GatewayError:
    return unsupported(
        "This model's backend cannot do that with tokens. Set a `tokenizer` on the model: "
        "a Hugging Face id, a folder, tiktoken:ENCODING or backend:NAME."
    )
