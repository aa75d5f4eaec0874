"""Serves llm-d's tokenizer service through the pipeline, so it has the usual keys, limits and telemetry."""

import asyncio
import math
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import unquote
from weakref import WeakValueDictionary

import grpc
import msgspec
from google.protobuf.message import DecodeError

from gateway.core.errors import GatewayError, SetupError, invalid_request
from gateway.core.offload import offload_if_large
from gateway.counting.counter import TokenCounter
from gateway.endpoints.base import TokenAnswer, TokenEndpoint
from gateway.limits.buffers import BufferQuota
from gateway.pipeline.downstream import InProcessDownstream
from gateway.pipeline.pipeline import Pipeline
from gateway.protocols.grpc_tokenizer import LONGEST_CALL, MESSAGE_LIMITS, SERVICE, chat
from gateway.protocols.grpc_tokenizer import tokenizer_pb2 as pb
from gateway.protocols.grpc_tokenizer.status import status_code
from gateway.server.grpc_methods import METHODS, Method, ToBody
from gateway.tokenization.source import SOURCE_HEADER
from gateway.wire.json_object import JsonObject

Context: TypeAlias = "grpc.aio.ServicerContext[Any, Any]"

_SOCKET_MODE = 0o660
_MAX_CALLS = 1024
_READS_PER_CLIENT = 2
_MAX_DETAILS = 600
"""Characters. Percent-encoded, they must fit the 8 KB of metadata that clients accept."""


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
        handlers = {method.name: self._handler(method) for method in METHODS}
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

    def _handler(self, method: Method) -> "grpc.RpcMethodHandler[Any, Any]":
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
