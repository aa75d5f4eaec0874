"""`grpc:ADDRESS`: tokens from an llm-d tokenizer service, or from another gateway."""

from typing import Any, TypeVar

import grpc
from cachetools import LRUCache
from google.protobuf.message import Message
from msgspec.structs import replace

from gateway.backends.engine_tokenizer import from_engine
from gateway.core.errors import GatewayError, unsupported
from gateway.core.tokens import ChatQuery, Origin, PromptQuery, Query, Tokenized
from gateway.protocols.errors import MAX_MESSAGE
from gateway.protocols.grpc_tokenizer import LONGEST_CALL, MESSAGE_LIMITS, SERVICE, chat
from gateway.protocols.grpc_tokenizer import tokenizer_pb2 as pb
from gateway.protocols.grpc_tokenizer.status import read_status
from gateway.tokenization.source import SOURCE_HEADER, Headers, TokenSource

Response = TypeVar("Response", bound=Message)

# By default a channel waits up to two minutes before it notices that its server is back.
_OPTIONS = (
    *MESSAGE_LIMITS,
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 2000),
)


class SidecarSource(TokenSource):
    def __init__(self, address: str) -> None:
        self.identity = ("grpc", address)
        self._address = address
        self._channel: grpc.aio.Channel | None = None
        self._initialized = LRUCache[str, bool](maxsize=1024)

    async def tokenize(self, query: Query, model: str, headers: Headers) -> Tokenized:
        if query.return_token_strs:
            raise unsupported("A gRPC tokenizer gives no token strings.", "return_token_strs")
        try:
            await self._initialize(model)
            if isinstance(query, ChatQuery):
                return await self._render_chat(query, model)
            tokens, origin = await self._encode(query, model)
            return replace(from_engine(query, tokens), origin=origin)
        except GatewayError as error:
            if error.fault != "request":
                self._initialized.pop(model, None)  # It may have restarted, and forgotten the model.
            raise

    async def detokenize(
        self, tokens: list[int], skip_special_tokens: bool, model: str, headers: Headers
    ) -> str:
        raise unsupported("A gRPC tokenizer cannot detokenize. Set a local `tokenizer` on this model.")

    async def close(self) -> None:
        channel, self._channel = self._channel, None
        if channel is not None:
            await channel.close()

    async def _initialize(self, model: str) -> None:
        """llm-d's service loads a model's tokenizer only when it is told to."""
        if self._initialized.get(model):
            return
        request = pb.InitializeTokenizerRequest(model_name=model, add_generation_prompt=True)
        try:
            await self._call("InitializeTokenizer", request, pb.InitializeTokenizerResponse)
        except GatewayError as error:
            if not error.is_unsupported:
                raise
        self._initialized[model] = True

    async def _encode(self, query: PromptQuery, model: str) -> tuple[list[int], Origin]:
        special = query.add_special_tokens is not False
        request = pb.TokenizeRequest(input=query.prompt, model_name=model, add_special_tokens=special)
        try:
            encoded, origin = await self._call("Tokenize", request, pb.TokenizeResponse)
            return list(encoded.input_ids), origin
        except GatewayError as error:
            if not (error.is_unsupported and special):
                raise
        # Tokenize fails where there are no offsets. Rendering needs none, but always adds special tokens.
        render = pb.RenderCompletionRequest(model_name=model, prompt=query.prompt)
        rendered, origin = await self._call("RenderCompletion", render, pb.RenderCompletionResponse)
        return list(rendered.token_ids), origin

    async def _render_chat(self, query: ChatQuery, model: str) -> Tokenized:
        request = chat.write_request(query, model)
        response, origin = await self._call("RenderChatCompletion", request, pb.RenderChatCompletionResponse)
        features = chat.read_features(response.features) if response.HasField("features") else None
        result = from_engine(query, list(response.token_ids), features=features)
        result.origin = origin if chat.carries_all_of(query) else "estimate"
        return result

    async def _call(self, method: str, request: Message, kind: type[Response]) -> tuple[Response, Origin]:
        if self._channel is None:
            self._channel = grpc.aio.insecure_channel(self._address, _OPTIONS)
        send: Any = self._channel.unary_unary(
            f"/{SERVICE}/{method}", type(request).SerializeToString, kind.FromString
        )
        call = send(request, timeout=LONGEST_CALL)
        try:
            response = await call
        except grpc.aio.AioRpcError as error:
            raise read_status(error.code(), (error.details() or "")[:MAX_MESSAGE]) from None
        if response is None or not response.success:
            reason = "its answer is unreadable" if response is None else response.error_message
            raise read_status(grpc.StatusCode.UNKNOWN, reason[:MAX_MESSAGE])
        is_estimate = (SOURCE_HEADER, "estimate") in tuple(await call.trailing_metadata())
        return response, "estimate" if is_estimate else "engine"
