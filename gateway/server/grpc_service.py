"""llm-d's tokenizer service. Each method is a token route, with the usual keys, limits and telemetry."""

import asyncio
import math
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import unquote
from weakref import WeakValueDictionary

import grpc
import msgspec
from google.protobuf.message import DecodeError

from gateway.core.errors import GatewayError, SetupError, bad_backend_response, invalid_request
from gateway.core.offload import offload_if_large
from gateway.core.tokens import PromptQuery
from gateway.counting.counter import TokenCounter
from gateway.endpoints.base import TokenAnswer, TokenEndpoint
from gateway.endpoints.render import RENDER_CHAT, RENDER_COMPLETION
from gateway.limits.buffers import BufferQuota
from gateway.pipeline.downstream import InProcessDownstream
from gateway.pipeline.pipeline import Pipeline
from gateway.protocols.errors import MALFORMED
from gateway.protocols.grpc_tokenizer import LONGEST_CALL, MESSAGE_LIMITS, SERVICE, chat
from gateway.protocols.grpc_tokenizer import tokenizer_pb2 as pb
from gateway.protocols.grpc_tokenizer.status import status_code
from gateway.tokenization.source import SOURCE_HEADER
from gateway.wire.json_object import JsonObject

Context: TypeAlias = "grpc.aio.ServicerContext[Any, Any]"
ToBody: TypeAlias = Callable[[Any], dict[str, Any]]
"""Makes an endpoint's body from a request message."""
Run: TypeAlias = Callable[[TokenEndpoint[Any], ToBody], Awaitable[Any]]
"""Runs an endpoint for the current call. The message is read only after the caller has been admitted."""

_SOCKET_MODE = 0o660
_MAX_CALLS = 1024
_READS_PER_CLIENT = 2
_MAX_DETAILS = 600
"""Characters. Percent-encoded, they must fit the 8 KB of metadata that clients accept."""
_IDS_AT_ONCE = 2**14
_NOTHING = PromptQuery(prompt="")


class GrpcService:
    def __init__(self, pipeline: Pipeline, address: str) -> None:
        self._pipeline = pipeline
        self._address = address
        self._socket = Path(address.removeprefix("unix:")) if address.startswith("unix:") else None
        self._server: grpc.aio.Server | None = None
        self._readers = WeakValueDictionary[str, asyncio.Semaphore]()

    async def start(self) -> None:
        # gRPC shares a port by default, which would hide that another gateway has it.
        shares_port = self._pipeline.snapshot.config.server.workers > 1
        options = [*MESSAGE_LIMITS, ("grpc.so_reuseport", int(shares_port))]
        handlers = {method.name: self._handler(method) for method in _METHODS}
        server = grpc.aio.server(
            handlers=[grpc.method_handlers_generic_handler(SERVICE, handlers)],
            options=options,
            maximum_concurrent_rpcs=_MAX_CALLS,
        )
        try:
            self._bind(server)
        except OSError as error:
            raise SetupError(f"Cannot serve gRPC at {self._address}: {error.strerror or error}.") from None
        await server.start()
        self._server = server

    async def stop(self, grace: float) -> None:
        server, self._server = self._server, None
        if server is not None:
            await server.stop(grace)

    def _bind(self, server: grpc.aio.Server) -> None:
        if self._socket is not None:
            _remove_stale_socket(self._socket)
        try:
            server.add_insecure_port(self._address)
        except RuntimeError:
            raise OSError("the address is in use, or not one that this process may bind") from None
        if self._socket is not None:
            self._socket.chmod(_SOCKET_MODE)

    def _handler(self, method: "_Method") -> "grpc.RpcMethodHandler[Any, Any]":
        async def handle(messages: AsyncIterator[bytes], context: Context) -> Any:
            async def run(endpoint: TokenEndpoint[Any], to_body: ToBody) -> Any:
                read_body = partial(self._read_body, messages, method.request, to_body)
                downstream = _GrpcDownstream(context, self._socket is not None, read_body)
                labelled = _Labelled(endpoint.path, inner=endpoint, context=context)
                return await self._pipeline.call(labelled, downstream)

            try:
                # At the client's own deadline, gRPC cancels this task.
                async with asyncio.timeout(LONGEST_CALL):
                    return await method.answer(run)
            except TimeoutError:
                await _abort(context, GatewayError(504, f"The call took longer than {LONGEST_CALL:g} s."))
            except GatewayError as error:
                await _abort(context, error)

        # A unary call looks the same on the wire, but its handler runs only once the message has been read.
        return grpc.stream_unary_rpc_method_handler(
            handle, response_serializer=lambda response: response.SerializeToString()
        )

    async def _read_body(
        self, messages: AsyncIterator[bytes], request_type: Any, to_body: ToBody, quota: BufferQuota
    ) -> bytes:
        # A message's size is known only once it is in memory, so each client may send a few at a time.
        async with self._readers.setdefault(quota.client, asyncio.Semaphore(_READS_PER_CLIENT)):
            data = await anext(messages, b"")
            quota.acquire(len(data))
        return await offload_if_large(len(data), _to_json, data, request_type, to_body)


class _GrpcDownstream(InProcessDownstream):
    def __init__(
        self, context: Context, is_trusted: bool, read_body: Callable[[BufferQuota], Awaitable[bytes]]
    ) -> None:
        metadata = context.invocation_metadata() or ()
        headers = {name: value for name, value in metadata if isinstance(value, str)}
        super().__init__(None, is_trusted=is_trusted, headers=headers)
        self._read_body = read_body
        if not is_trusted:
            offered = headers.get("authorization", "").strip()
            secret = offered[7:].strip() if offered.lower().startswith("bearer ") else offered
            self.secret = secret or headers.get("x-api-key")
            self.address = unquote(context.peer()).partition(":")[2].rpartition(":")[0].strip("[]")

    async def read_body(self, limit: int, quota: BufferQuota) -> bytes:
        return await self._read_body(quota)


def _to_json(data: bytes, request_type: Any, to_body: ToBody) -> bytes:
    if request_type is pb.RenderChatCompletionRequest:
        chat.check_size(data)
    try:
        request = request_type.FromString(data)
    except DecodeError:
        raise invalid_request(f"The message is not a {request_type.__name__}.") from None
    return msgspec.json.encode({"model": request.model_name, **to_body(request)})


def _remove_stale_socket(path: Path) -> None:
    """Left to itself, gRPC would take the path away from a server that still listens there."""
    if not path.parent.is_dir():
        raise OSError("its folder does not exist")
    if not path.exists():
        return
    if not path.is_socket():
        raise OSError("a file that is not a socket is there")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        try:
            probe.connect(str(path))
        except ConnectionRefusedError:
            path.unlink()
        else:
            raise OSError("another process is listening there")


async def _abort(context: Context, error: GatewayError) -> None:
    wait = () if error.retry_after is None else (("retry-after", str(math.ceil(error.retry_after))),)
    await context.abort(status_code(error), error.message[:_MAX_DETAILS], wait)


@dataclass(frozen=True, kw_only=True)
class _Labelled(TokenEndpoint[Any]):
    """The messages have no field for the source of their ids, so it goes in metadata, which llm-d ignores."""

    inner: TokenEndpoint[Any]
    context: Context

    def parse(self, body: JsonObject) -> Any:
        return self.inner.parse(body)

    async def answer(self, content: Any, counter: TokenCounter) -> TokenAnswer:
        counter.is_strict = True
        answer = await self.inner.answer(content, counter)
        if answer.results:
            self.context.set_trailing_metadata(((SOURCE_HEADER, answer.results[0].origin),))
        return answer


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
class _Method:
    name: str
    request: Any
    answer: Callable[[Run], Awaitable[Any]]


_METHODS = (
    _Method("Tokenize", pb.TokenizeRequest, _tokenize),
    _Method("InitializeTokenizer", pb.InitializeTokenizerRequest, _initialize),
    _Method("RenderCompletion", pb.RenderCompletionRequest, _render_completion),
    _Method("RenderChatCompletion", pb.RenderChatCompletionRequest, _render_chat),
)
