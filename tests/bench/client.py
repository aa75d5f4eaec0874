"""The load generator's client: as little work per request as checking every answer allows."""

import asyncio
from dataclasses import dataclass, field
from itertools import repeat
from time import perf_counter

import httptools
from msgspec.json import decode

from tests.bench.backend import Backend
from tests.bench.chats import CHAT, MESSAGES, RESPONSES, TOKENIZE, Chat

KEY = "sk-bench-0123456789abcdef"
_HEAD = (
    b"POST %b HTTP/1.1\r\nhost: 127.0.0.1:%d\r\nuser-agent: bench\r\naccept: application/json\r\n"
    b"authorization: Bearer %b\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
)
_LAST_EVENT = {CHAT: b"[DONE]", MESSAGES: b'"message_stop"', RESPONSES: b'"response.completed"'}


class Failure(Exception):
    """A wrong answer, or a process that does not work. The scenario gives no figure."""


@dataclass(slots=True)
class Answer:
    begun: asyncio.Future
    """Done at the first byte of the body, or when there will be none."""
    finished: asyncio.Future
    status: int = 0
    """Stays 0 unless the whole answer arrives."""
    seconds: float = 0
    headers: dict[bytes, bytes] = field(default_factory=dict)
    parts: list[bytes] = field(default_factory=list)


class Connection(asyncio.Protocol):
    def __init__(self) -> None:
        self._parser = httptools.HttpResponseParser(self)
        self.data_received = self._parser.feed_data
        self._future = asyncio.get_running_loop().create_future
        self._answer: Answer | None = None

    def connection_made(self, transport) -> None:
        self.transport = transport

    def connection_lost(self, error) -> None:
        if self._answer:
            self._finish(0)

    def send(self, request: list[bytes]) -> Answer:
        self._answer, self._sent_at = Answer(self._future(), self._future()), perf_counter()
        self.transport.writelines(request)
        return self._answer

    def on_header(self, name: bytes, value: bytes) -> None:
        self._answer.headers[name.lower()] = value

    def on_body(self, data: bytes) -> None:
        self._answer.parts.append(data)
        if not self._answer.begun.done():
            self._answer.begun.set_result(None)

    def on_message_complete(self) -> None:
        self._finish(self._parser.get_status_code())

    def _finish(self, status: int) -> None:
        answer, self._answer = self._answer, None
        answer.status, answer.seconds = status, perf_counter() - self._sent_at
        for future in (answer.begun, answer.finished):
            if not future.done():
                future.set_result(None)


class Client:
    """Keeps as many connections as it has had requests in flight. Use with `with`."""

    def __init__(self, backend: Backend, port: int, is_counted: bool = False) -> None:
        self._expected, self._port, self._is_counted = backend.expected, port, is_counted
        self.keys = repeat(KEY)
        self._open: set[Connection] = set()
        self._idle: list[Connection] = []

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_) -> None:
        for connection in list(self._open):
            self.drop(connection)

    async def connect(self) -> Connection:
        while self._idle:
            if not (connection := self._idle.pop()).transport.is_closing():
                return connection
        _, connection = await asyncio.get_running_loop().create_connection(
            Connection, "127.0.0.1", self._port
        )
        self._open.add(connection)
        return connection

    def drop(self, connection: Connection) -> None:
        self._open.discard(connection)
        connection.transport.abort()

    def prepare(self, chat: Chat) -> list[bytes]:
        """The request's head and body. From now until `check` or `forget`, the backend will answer it."""
        self._expected[chat.number] = chat
        body = chat.body()
        return [_HEAD % (chat.path.encode(), self._port, next(self.keys).encode(), len(body)), body]

    def forget(self, chat: Chat) -> None:
        del self._expected[chat.number]

    async def ask(self, chat: Chat, request: list[bytes] | None = None) -> float:
        """Returns the seconds that the answer took."""
        connection = await self.connect()
        answer = connection.send(request or self.prepare(chat))
        await answer.finished
        self._idle.append(connection)
        self.check(chat, answer)
        return answer.seconds

    def check(self, chat: Chat, answer: Answer) -> None:
        self.forget(chat)
        body = b"".join(answer.parts)
        try:
            is_right = answer.status == 200 and _is_right(chat, body)
        except (ValueError, LookupError):
            is_right = False
        if not is_right:
            raise Failure(f"{chat.path} gave status {answer.status} and a body that ends {body[-300:]!r}")
        if self._is_counted and chat.path == CHAT:
            count = (
                answer.headers.get(b"x-gateway-prompt-tokens"),
                answer.headers.get(b"x-gateway-token-source"),
            )
            if count != (b"%d" % chat.tokens, b"local"):
                raise Failure(f"A prompt of {chat.tokens} tokens was counted as {count}")


def _is_right(chat: Chat, body: bytes) -> bool:
    if chat.path == TOKENIZE:
        answer = decode(body)
        # Each family has a vocabulary of its own, so the count is known only roughly.
        return 0.5 * chat.tokens < answer["count"] == len(answer["tokens"])
    if not chat.events:
        return decode(body)["choices"][0]["message"]["content"] == chat.answer()
    *events, last = [line[5:] for line in body.split(b"\n") if line.startswith(b"data:")]
    return _LAST_EVENT[chat.path] in last and "".join(_text(decode(each)) for each in events) == chat.answer()


def _text(event: dict) -> str:
    match event:
        case (
            {"choices": [{"delta": {"content": str(text)}}]}
            | {"type": "content_block_delta", "delta": {"text": text}}
            | {"type": "response.output_text.delta", "delta": text}
        ):
            return text
    return ""
