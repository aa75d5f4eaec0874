"""What processes tell each other, so that each can treat the others' requests as its own. No I/O.

A process sends the start, first token and end of each request, and the turns that it has served. Messages may
be late or lost. So every few seconds one also lists the sender's running requests, which mends a lost end,
and a process that falls silent is forgotten. Nothing in a message is text or a token.
"""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias
from zlib import crc32

import msgspec
from msgspec import Struct

from gateway.scheduling.conversations import Conversations, Turn
from gateway.scheduling.prefill import Assignment
from gateway.scheduling.replica_state import ReplicaState

HEARTBEAT_INTERVAL = 2.0
SILENCE_TIMEOUT = 3 * HEARTBEAT_INTERVAL
MAX_UNSENT_BYTES = 8 * 2**20
MESSAGE_BYTES = 2**16
"""A message takes no further event once it is this large."""


class Started(Struct, array_like=True, tag=1):
    request: int
    replica: str
    tokens: int
    blocks: list[int]
    cached_tokens: int
    is_stream: bool


class FirstToken(Struct, array_like=True, tag=2):
    request: int


class Ended(Struct, array_like=True, tag=3):
    request: int
    had_output: bool
    cached_tokens: int | None


class Served(Struct, array_like=True, tag=4):
    turn: Turn


Event: TypeAlias = Started | FirstToken | Ended | Served


class QueueHead(NamedTuple):
    """The request that is next in one process's queue. The lowest goes first."""

    priority: int
    since: float
    """When it became the next. In a message, it is relative to the sending."""


def lane_id(replicas: Iterable[ReplicaState]) -> int:
    return crc32(" ".join(sorted({replica.id for replica in replicas})).encode())


class Message(Struct):
    process: str
    events: list[msgspec.Raw]
    heads: dict[int, QueueHead]
    """By a hash of the replicas that they wait for."""
    running: list[int] | None = None


_encode = msgspec.msgpack.Encoder().encode
_decode_message = msgspec.msgpack.Decoder(Message).decode
_decode_event: Callable[[msgspec.Raw], Event] = msgspec.msgpack.Decoder(Event).decode


@dataclass(slots=True)
class _Peer:
    heard_at: float = 0.0
    running: dict[int, tuple[ReplicaState, Assignment]] = field(default_factory=dict)
    heads: dict[int, QueueHead] = field(default_factory=dict)


class Peers:
    def __init__(self, replicas: Mapping[str, ReplicaState], conversations: Conversations) -> None:
        self.is_connected = False
        self.on_news: Callable[[], None] = lambda: None
        """Called when there is something to send."""
        self._replicas = replicas
        self._conversations = conversations
        self._process = secrets.token_hex(8)
        self._peers: dict[str, _Peer] = {}
        self._running: dict[int, list[Event]] = {}
        """What has been said of each of this process's running requests."""
        self._unsent: list[bytes] = []
        self._unsent_bytes = 0
        self._heartbeat_at = 0.0

    def connect(self) -> None:
        """Whatever was said of the running requests may have been lost, so it is said again."""
        self.is_connected = True
        for events in self._running.values():
            for event in events:
                self._enqueue(event)

    def disconnect(self) -> None:
        self.is_connected = False
        self._unsent, self._unsent_bytes = [], 0

    def tell(self, event: Event) -> None:
        if isinstance(event, Ended):
            del self._running[event.request]
        elif not isinstance(event, Served):
            self._running.setdefault(event.request, []).append(event)
        if self.is_connected:
            self._enqueue(event)

    def take_messages(self, heads: Mapping[int, QueueHead], now: float) -> list[bytes]:
        """All that is unsent, in at least one message."""
        relative = {lane: QueueHead(head.priority, head.since - now) for lane, head in heads.items()}
        messages, size = [Message(self._process, [], relative)], 0
        for event in self._unsent:
            if size >= MESSAGE_BYTES:
                messages.append(Message(self._process, [], relative))
                size = 0
            messages[-1].events.append(msgspec.Raw(event))
            size += len(event)
        self._unsent, self._unsent_bytes = [], 0
        if now >= self._heartbeat_at:
            messages[-1].running, self._heartbeat_at = list(self._running), now + HEARTBEAT_INTERVAL / 2
        return list(map(_encode, messages))

    def receive(self, data: bytes, now: float) -> None:
        """A message that cannot be read is ignored."""
        try:
            message = _decode_message(data)
            if message.process == self._process:
                return
            events = list(map(_decode_event, message.events))
        except (msgspec.DecodeError, ValueError):
            return
        peer = self._peers.setdefault(message.process, _Peer())
        peer.heard_at = now
        peer.heads = {
            lane: QueueHead(head.priority, now + head.since) for lane, head in message.heads.items()
        }
        for event in events:
            self._apply(peer, event, now)
        if message.running is not None:
            for request in peer.running.keys() - message.running:
                self._apply(peer, Ended(request, True, None), now)

    def forget_silent(self, now: float) -> None:
        for process, peer in list(self._peers.items()):
            if now - peer.heard_at > SILENCE_TIMEOUT:
                del self._peers[process]
                for request in list(peer.running):
                    self._apply(peer, Ended(request, True, None), now)

    def head(self, replicas: Iterable[ReplicaState]) -> QueueHead | None:
        """The first of the requests that wait for just these replicas in other processes."""
        if not (queues := [peer.heads for peer in self._peers.values() if peer.heads]):
            return None
        lane = lane_id(replicas)
        return min((heads[lane] for heads in queues if lane in heads), default=None)

    @property
    def has_running(self) -> bool:
        return bool(self._running)

    def _enqueue(self, event: Event) -> None:
        if self._unsent_bytes < MAX_UNSENT_BYTES:
            self._unsent.append(data := _encode(event))
            self._unsent_bytes += len(data)
            self.on_news()

    def _apply(self, peer: _Peer, event: Event, now: float) -> None:
        if isinstance(event, Served):
            self._conversations.record(event.turn)
        elif isinstance(event, Started):
            if event.request not in peer.running and (state := self._replicas.get(event.replica)):
                assignment = Assignment(
                    event.tokens, event.blocks, event.cached_tokens, event.is_stream, False, now
                )
                peer.running[event.request] = state, assignment
                state.assign(assignment)
        elif event.request in peer.running:
            state, assignment = peer.running[event.request]
            if isinstance(event, FirstToken):
                state.record_first_token(assignment, now)
            else:
                del peer.running[event.request]
                state.record_end(assignment, event.had_output, event.cached_tokens, now)
