"""An instant backend that answers as vLLM does, and collects spans. It shares the load generator's loop."""

import asyncio
import contextlib
import json
import ssl
from collections.abc import AsyncIterator
from pathlib import Path

import httptools
import trustme
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.bench.chats import CHAT, KB, MODEL, TICKET, WORDS, Chat

TRANSCRIBE = "/v1/audio/transcriptions"
WINDOW = 2**24
REPLICAS = 8
_HEAD = b"HTTP/1.1 %b\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
_STREAM_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
_ENVELOPE = b'{"id":"chatcmpl-8f2a6c1e9b7d4035","object":"%b","created":1767225600,"model":"%b",'
_USAGE = b'"usage":{"prompt_tokens":%d,"total_tokens":%d,"completion_tokens":%d}}'
_ANSWER = (
    _ENVELOPE % (b"chat.completion", MODEL.encode())
    + b'"choices":[{"index":0,"message":{"role":"assistant","content":"%b"},"logprobs":null,'
    + b'"finish_reason":"stop"}],'
    + _USAGE
)
_CHUNK = _ENVELOPE % (b"chat.completion.chunk", MODEL.encode())
_MODEL = {"id": MODEL, "object": "model", "created": 0, "owned_by": "vllm", "max_model_len": WINDOW}
_PAGES = {
    b"/health": b"",
    b"/metrics": b"vllm:num_requests_running 0\nvllm:num_requests_waiting 0\n",
    b"/version": b'{"version":"0.35.0"}',
    b"/v1/models": json.dumps({"object": "list", "data": [_MODEL]}).encode(),
}


def _event(data: bytes) -> bytes:
    return b"%x\r\ndata: %b\n\n\r\n" % (len(data) + 8, data)


def _delta(delta: dict, finish_reason: str | None = None) -> bytes:
    choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
    return _event(b'%b"choices":[%b]}' % (_CHUNK, json.dumps(choice, separators=(",", ":")).encode()))


_WORD_EVENTS = [_delta({"content": word}) for word in WORDS]


class Backend:
    def __init__(self) -> None:
        self.expected: dict[int, Chat] = {}
        self.spans = 0
        """How many have arrived with their prompt and their answer."""

    async def start(self) -> None:
        loop = asyncio.get_running_loop()
        self._servers = [
            await loop.create_server(lambda: _Connection(self), "127.0.0.1", 0, backlog=4096)
            for _ in range(REPLICAS)
        ]
        ports = [server.sockets[0].getsockname()[1] for server in self._servers]
        self.replica_urls = [f"http://127.0.0.1:{port}" for port in ports]
        self.port, self.url = ports[0], self.replica_urls[0]

    @contextlib.asynccontextmanager
    async def over_tls(self, authority: Path) -> AsyncIterator[str]:
        """Its HTTPS URL. The certificate to trust is written to `authority`."""
        ca, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        ca.issue_cert("127.0.0.1").configure_cert(context)
        ca.cert_pem.write_to_path(authority)
        loop = asyncio.get_running_loop()
        with contextlib.closing(
            await loop.create_server(lambda: _Connection(self), "127.0.0.1", 0, ssl=context)
        ) as server:
            yield f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"

    def collect(self, body: bytes) -> None:
        ticket, words = TICKET.decode(), "".join(WORDS[:5])
        for group in ExportTraceServiceRequest.FromString(body).resource_spans:
            for span in (span for scope in group.scope_spans for span in scope.spans):
                values = {each.key: each.value.string_value for each in span.attributes}
                self.spans += ticket in values.get("input.value", "") and words in values.get(
                    "output.value", ""
                )


class _Connection(asyncio.Protocol):
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._parser = httptools.HttpRequestParser(self)
        self._writable = asyncio.Event()
        self._writable.set()
        self.pause_writing, self.resume_writing = self._writable.clear, self._writable.set
        self._streaming: asyncio.Task | None = None

    def connection_made(self, transport) -> None:
        self._transport = transport

    def connection_lost(self, error) -> None:
        if self._streaming:
            self._streaming.cancel()

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserCallbackError:
            raise
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._transport.close()  # SMG tries gRPC first.

    def on_message_begin(self) -> None:
        self._url, self._body, self._size = b"", b"", 0

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_body(self, data: bytes) -> None:
        """Of a chat, only the end is kept."""
        self._size += len(data)
        self._body = (
            self._body + data if self._url == b"/v1/traces" else self._body[-4 * KB :] + data[-4 * KB :]
        )

    def on_message_complete(self) -> None:
        if self._url == CHAT.encode():
            self._answer()
        elif self._url == b"/v1/traces":
            self._reply(b"")
            self._backend.collect(self._body)
        elif self._url == TRANSCRIBE.encode():
            asyncio.get_running_loop().call_later(1, self._reply, b'{"text":"%d bytes"}' % self._size)
        elif self._url in _PAGES:
            self._reply(_PAGES[self._url])
        else:
            self._reply(b'{"detail":"Not Found"}', b"404 Not Found")

    def _answer(self) -> None:
        chat = self._backend.expected.get(int(self._body.rpartition(TICKET)[2][:9]))
        if chat is None or self._size < chat.tokens * 3:
            self._reply(b'{"error":{"message":"Nobody sent this chat."}}', b"400 Bad Request")
        elif chat.events:
            self._streaming = asyncio.create_task(self._stream(chat, b'"include_usage"' in self._body))
        else:
            self._reply(_ANSWER % (chat.answer().encode(), chat.tokens, chat.tokens + 40, 40))

    def _reply(self, body: bytes, status: bytes = b"200 OK") -> None:
        self._transport.write(_HEAD % (status, len(body)) + body)

    async def _stream(self, chat: Chat, with_usage: bool) -> None:
        write, now = self._transport.write, asyncio.get_running_loop().time
        write(
            _STREAM_HEAD
            + _delta({"role": "assistant", "content": ""})
            + _delta({"content": str(chat.number)})
        )
        if chat.gate:
            await chat.gate.wait()
        due = now() + chat.interval * (chat.number * 0.618 % 1)  # Streams do not tick together.
        for index in range(chat.events):
            await asyncio.sleep(due - now())
            await self._writable.wait()
            write(_WORD_EVENTS[index % len(WORDS)])
            chat.sent += 1
            due += chat.interval
        usage = _CHUNK + b'"choices":[],' + _USAGE % (chat.tokens, chat.tokens + chat.events, chat.events)
        write(_delta({}, "stop") + _event(usage) * with_usage + _event(b"[DONE]") + b"0\r\n\r\n")
