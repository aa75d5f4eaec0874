"""The methods of llm-d's tokenizer service, each as a token route."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from gateway.core.errors import bad_backend_response
from gateway.core.tokens import PromptQuery
from gateway.counting.counter import TokenCounter
from gateway.endpoints.base import TokenAnswer, TokenEndpoint
from gateway.endpoints.render import RENDER_CHAT, RENDER_COMPLETION
from gateway.protocols.errors import MALFORMED
from gateway.protocols.grpc_tokenizer import SERVICE, chat
from gateway.protocols.grpc_tokenizer import tokenizer_pb2 as pb
from gateway.wire.json_object import JsonObject

ToBody: TypeAlias = Callable[[Any], dict[str, Any]]
"""Makes an endpoint's body from a request message."""
Run: TypeAlias = Callable[[TokenEndpoint[Any], ToBody], Awaitable[Any]]
"""Runs an endpoint for the current call. The message is read only after the caller has been admitted."""

_IDS_AT_ONCE = 2**14
_NOTHING = PromptQuery(prompt="")


@dataclass(frozen=True, kw_only=True)
class _Offsets(TokenEndpoint[tuple[str, bool]]):
    response: pb.TokenizeResponse
    """Filled directly: by way of JSON, millions of offsets would hold up every other call."""

    def parse(self, body: JsonObject) -> tuple[str, bool]:
        return body.get("prompt"), body.get("add_special_tokens")

    async def answer(self, content: tuple[str, bool], counter: TokenCounter) -> TokenAnswer:
        offsets = await counter.source.offsets(*content)
        await _fill(self.response.input_ids, offsets.tokens)
        await _fill(self.response.offset_pairs, offsets.pairs)
        result = await counter.source.count(_NOTHING, counter.model, counter.headers)
        if result.origin == "local":
            result.origin = counter.local_origin(_NOTHING)
        result.count, result.tokens = len(offsets.tokens), offsets.tokens
        return TokenAnswer({"count": result.count}, [result])


class _Readiness(TokenEndpoint[None]):
    def parse(self, body: JsonObject) -> None:
        return None

    async def answer(self, content: None, counter: TokenCounter) -> TokenAnswer:
        await counter.source.count(_NOTHING, counter.model, counter.headers)
        return TokenAnswer({}, [])


_READINESS = _Readiness(f"/{SERVICE}/InitializeTokenizer")


async def _fill(field: Any, numbers: Sequence[int]) -> None:
    """Other calls get their turn between the slices of a long list."""
    for start in range(0, len(numbers), _IDS_AT_ONCE):
        if start:
            await asyncio.sleep(0)
        field.extend(numbers[start : start + _IDS_AT_ONCE])


async def _tokenize(run: Run) -> pb.TokenizeResponse:
    endpoint = _Offsets(f"/{SERVICE}/Tokenize", response=pb.TokenizeResponse(success=True))
    await run(endpoint, lambda sent: {"prompt": sent.input, "add_special_tokens": sent.add_special_tokens})
    return endpoint.response


async def _initialize(run: Run) -> pb.InitializeTokenizerResponse:
    await run(_READINESS, lambda sent: {})
    return pb.InitializeTokenizerResponse(success=True)


async def _render_completion(run: Run) -> pb.RenderCompletionResponse:
    (answer,) = await run(RENDER_COMPLETION, lambda sent: {"prompt": sent.prompt})
    response = pb.RenderCompletionResponse(request_id=answer["request_id"], success=True)
    await _fill(response.token_ids, answer["token_ids"])
    return response


async def _render_chat(run: Run) -> pb.RenderChatCompletionResponse:
    answer = await run(RENDER_CHAT, chat.read_request)
    try:
        features = chat.write_features(answer["features"]) if answer["features"] else None
    except MALFORMED:
        raise bad_backend_response("its features are not in vLLM's shape") from None
    response = pb.RenderChatCompletionResponse(
        request_id=answer["request_id"], features=features, success=True
    )
    await _fill(response.token_ids, answer["token_ids"])
    return response


@dataclass(frozen=True)
class Method:
    name: str
    request: Any
    answer: Callable[[Run], Awaitable[Any]]


METHODS = (
    Method("Tokenize", pb.TokenizeRequest, _tokenize),
    Method("InitializeTokenizer", pb.InitializeTokenizerRequest, _initialize),
    Method("RenderCompletion", pb.RenderCompletionRequest, _render_completion),
    Method("RenderChatCompletion", pb.RenderChatCompletionRequest, _render_chat),
)
