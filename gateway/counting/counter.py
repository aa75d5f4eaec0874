"""One target's tokens, from the best source that it has. `TokenCounter.count` has the rule."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import cache, partial
from typing import Any, Literal, TypeAlias, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from gateway.backends.base import Backend
from gateway.config.schema import BodyEdits
from gateway.core.batch import map_bounded
from gateway.core.errors import GatewayError, invalid_request, unsupported
from gateway.core.tokens import ChatQuery, Origin, PromptQuery, Query, Segment, Tokenized
from gateway.counting.prompts import Prompt, Prompts, conversation
from gateway.counting.trust import CountTrust, kind_of
from gateway.protocols.openai.client import OpenAIChatClient
from gateway.protocols.payload import Payload
from gateway.protocols.request import Api, Request
from gateway.tokenization.media import has_media
from gateway.tokenization.source import Headers, TokenSource
from gateway.wire.json_object import JsonObject

T = TypeVar("T")

Detail: TypeAlias = Literal["count", "tokenize", "render"]
"""How much is wanted. Each names a method of `TokenSource`."""

NeedsExact: TypeAlias = Callable[[list[Tokenized] | None], Awaitable[bool]]
"""Given the tokenizer's estimate, if it made one: is an exact count worth a call to the backend?"""


class TargetSources(Struct):
    tokenizer: TokenSource | None
    """The one that the configuration names."""
    engine_of: Callable[[Backend], TokenSource | None]
    """A replica's own tokenizer, if it can be asked."""
    trust: CountTrust


class TokenCounter(Struct):
    """Made for one request and one replica."""

    sources: TargetSources
    backend: Backend | None
    model: str
    headers: Headers
    edits: BodyEdits | None = None
    window: int | None = None
    timeout: float | None = None
    """Seconds to wait for each remote source."""
    max_remote_prompts: int | None = None
    max_text: int | None = None
    """The most bytes that `detokenize` may return."""
    is_strict: bool = False
    """For a client that cannot tell an estimate: it gets the engine's failure rather than distrusted ids."""

    local_count: int | None = None
    """What a local tokenizer counted as exact, whether or not it is trusted."""
    local_segments: list[Segment] | None = None
    """The first prompt's ids by a local tokenizer, whether or not they are exact."""
    _engine: TokenSource | None = None
    _called_provider: bool = False

    async def count(
        self, prompts: Prompts, detail: Detail, needs_exact: NeedsExact | None = None
    ) -> list[Tokenized]:
        """The tokenizer is asked first, then the provider's count API, then the engine.

        The first exact answer wins. Without one, the result is the tokenizer's estimate, or else an error.
        """
        tokenizer, estimate, refusal = self.sources.tokenizer, None, None
        if tokenizer is not None:
            try:
                results = await self._ask(tokenizer, prompts, detail)
            except GatewayError as error:
                if not tokenizer.is_local:
                    raise
                refusal = error.with_traceback(None)  # The engine may accept what we cannot render.
            else:
                is_exact = all(result.origin != "estimate" for result in results)
                # The render route also describes a chat's images, which only an engine can do.
                may_lack_features = detail == "render" and tokenizer.is_local
                if is_exact and not (may_lack_features and has_media((await prompts.queries())[0])):
                    return results
                estimate = results
        try:
            if needs_exact is not None and not await needs_exact(estimate):
                raise _no_source()
            return await self.ask_backend(prompts, detail)
        except GatewayError as error:
            if refusal is not None and (error.is_unsupported or not refusal.is_unsupported):
                raise refusal from None
            if estimate is None or self._must_report(error):
                raise
            return estimate

    async def ask_backend(self, prompts: Prompts, detail: Detail) -> list[Tokenized]:
        backend = self.backend
        if backend is not None and (payload := await prompts.payload()) and backend.can_count(payload):
            if payload.request.api is Api.CHAT:
                _refuse_engine_options(payload.request.body)
            try:
                self._called_provider = True
                counting = backend.repairer.call(backend.count, payload, self.headers)
                return [(await self._within_timeout(counting))[1]]
            except GatewayError as error:
                # A server that only imitates a provider may lack its count route, and have /tokenize.
                if not error.is_unsupported or self.engine is None:
                    raise
        if self.engine is None:
            raise _no_source()
        return await self._ask(self.engine, prompts, detail)

    async def of_prompts(self, batch: list[Prompt], detail: Detail) -> list[Tokenized]:
        if self.sources.tokenizer or self.engine or self.backend is None:
            prompts = Prompts(0, lambda: batch, lambda: None)
            return await self.count(prompts, detail, self._is_estimate_unexpected)
        return await map_bounded(partial(self._as_chat, detail), batch)

    async def of_chat(self, request: Request, detail: Detail) -> Tokenized:
        payload = cache(partial(self._encode, request))

        def queries() -> list[Prompt]:
            # A tokenizer takes an OpenAI chat as it is, with options that no provider's format has.
            return [conversation(request, None if self._translates_chat(request) else payload())]

        prompts, backend = Prompts(request.body.size, queries, payload), self.backend
        if (
            request.api is not Api.CHAT
            and backend
            and backend.is_engine
            and (sent := await prompts.payload())
        ):
            # A translation that the template refuses is repaired for generating, so it is repaired here too.
            return (await backend.repairer.call(partial(self._of_payload, detail), sent, self.headers))[1]
        return (await self.count(prompts, detail, self._is_estimate_unexpected))[0]

    async def detokenize(self, batch: list[list[int]], skip_special_tokens: bool) -> list[str]:
        """A local tokenizer's text is measured before it is built, and a remote one's as it arrives."""
        source, size = self.source, 0

        def add(more: int) -> None:
            nonlocal size
            size += more
            if self.max_text is not None and size > self.max_text:
                message = f"The text of these tokens is longer than {self.max_text} bytes (server.max_body)."
                raise invalid_request(message, "tokens")

        async def detokenize(tokens: list[int]) -> str:
            add(known := await source.text_size(tokens))
            text = await source.detokenize(tokens, skip_special_tokens, self.model, self.headers)
            add(max(len(text) - known, 0))
            return text

        return await map_bounded(detokenize, batch)

    async def pieces(self, tokens: list[int]) -> list[bytes]:
        return await self.source.pieces(tokens, self.model, self.headers)

    async def info(self) -> dict[str, Any]:
        return await self.source.info(self.model, self.headers)

    def local_origin(self, prompt: Prompt) -> Origin:
        distrusted = self.sources.trust.distrusted
        return "estimate" if distrusted and kind_of(prompt) in distrusted else "local"

    @property
    def engine(self) -> TokenSource | None:
        if self._engine is None and self.backend is not None:
            self._engine = self.sources.engine_of(self.backend)
        return self._engine

    @property
    def source(self) -> TokenSource:
        """For work that only a tokenizer or an engine can do."""
        if (source := self.sources.tokenizer or self.engine) is None:
            raise _no_source()
        return source

    @property
    def called_backend(self) -> bool:
        return self._called_provider or (self._engine is not None and self._engine.calls > 0)

    async def _ask(self, source: TokenSource, prompts: Prompts, detail: Detail) -> list[Tokenized]:
        async def ask(prompt: Prompt) -> Tokenized:
            if isinstance(prompt, list):
                return Tokenized(count=len(prompt), origin="local", tokens=prompt)
            query = self._as_generated(prompt) if detail == "count" else prompt
            result: Tokenized = await getattr(source, detail)(query, self.model, self.headers)
            if prompt is batch[0] and source.is_local:
                self.local_segments = result.segments
            if isinstance(prompt, ChatQuery) and prompt.is_stand_in:
                return replace(result, origin="estimate")
            if source.is_local and result.origin == "local":
                self.local_count, result.origin = result.count, self.local_origin(prompt)
            return result

        batch = await prompts.queries()
        if source.is_local:
            return await map_bounded(ask, batch)
        if len(batch) > (self.max_remote_prompts or len(batch)):
            raise unsupported("The batch has too many prompts to count with a call for each.")
        return await self._within_timeout(map_bounded(ask, batch))

    async def _of_payload(self, detail: Detail, payload: Payload, headers: Headers) -> Tokenized:
        request = payload.request
        prompts = Prompts(request.body.size, lambda: [conversation(request, payload)], lambda: payload)
        return (await self.count(prompts, detail, self._is_estimate_unexpected))[0]

    def _must_report(self, error: GatewayError) -> bool:
        """Whether the client gets this error of the backend, although the tokenizer made an estimate."""
        if error.is_unsupported:
            return False
        return error.status == 400 or (self.is_strict and self.local_count is not None)

    def _as_generated(self, query: Query) -> Query:
        """Leaves out the options that the engine ignores when it generates."""
        ignored = self.backend.render_style.ignored_by_generation if self.backend else ()
        return replace(query, **dict.fromkeys(ignored)) if ignored and isinstance(query, ChatQuery) else query

    async def _within_timeout(self, call: Awaitable[T]) -> T:
        try:
            return await asyncio.wait_for(call, self.timeout)
        except TimeoutError:
            raise GatewayError(504, "Counting the tokens timed out.", code="backend_timeout") from None

    async def _is_estimate_unexpected(self, estimate: list[Tokenized] | None) -> bool:
        """An operator who configures a tokenizer that has no chat template has asked for estimates."""
        return self.sources.tokenizer is None or not self.sources.tokenizer.only_estimates_chats

    async def _as_chat(self, detail: Detail, query: Prompt) -> Tokenized:
        """Providers count only conversations."""
        assert isinstance(query, PromptQuery)
        if query.add_special_tokens is False:
            raise _cannot_honour("add_special_tokens")
        messages = [{"role": "user", "content": query.prompt}]
        body = JsonObject({"messages": messages, "return_token_strs": query.return_token_strs})
        return await self.of_chat(Request(Api.CHAT, body, translator=OpenAIChatClient()), detail)

    def _translates_chat(self, request: Request) -> bool:
        if request.api is not Api.CHAT or self.backend is None:
            return False
        return self.backend.codecs[Api.CHAT].api is not Api.CHAT

    def _encode(self, request: Request) -> Payload | None:
        if self.backend is None:
            return None
        if self._translates_chat(request):
            _refuse_engine_options(request.body)
        return self.backend.encode(request, self.model, self.edits)


def _refuse_engine_options(body: JsonObject) -> None:
    for name in ("add_special_tokens", "return_token_strs", "chat_template_kwargs", "chat_template"):
        if body.get(name):
            raise _cannot_honour(name)
    if body.get("add_generation_prompt") is False and not body.get("continue_final_message"):
        raise _cannot_honour("add_generation_prompt")


def _cannot_honour(option: str) -> GatewayError:
    message = f"This model's backend cannot honour {option}. Set a `tokenizer` on the model."
    return unsupported(message, option)


def _no_source() -> GatewayError:
    return unsupported(
        "This model's backend cannot do that with tokens. Set a `tokenizer` on the model: "
        "a Hugging Face id, a folder, tiktoken:ENCODING or backend:NAME."
    )
