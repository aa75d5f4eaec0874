"""What a guardrail checks: a request, a plain answer or a whole stream, each as a list of texts."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Generic, TypeVar

import msgspec

from gateway.core.errors import invalid_request, unsupported
from gateway.counting.estimate import SETTINGS
from gateway.guardrails.deltas import SPELLED_OUT, join_deltas
from gateway.guardrails.texts import TextMapper
from gateway.protocols.codec import decode_relayed
from gateway.protocols.values import Json
from gateway.wire.json_object import JsonObject
from gateway.wire.sse import SseFramer, sse

T = TypeVar("T")

_UNREAD = SETTINGS - {"context_management"}  # That one can hold instructions for a summary.
_CONVERSATION = ("messages", "input", "prompt")
_ENCODED_PROMPTS = ("input_ids", "prompt_embeds", "input_embeds")
_NOT_GENERATED = frozenset({"instructions", "tools", "metadata", "user", "usage", "model", "id"})


class Subject(ABC, Generic[T]):
    """Made and rewritten without I/O, so that a large one can go to a thread."""

    _emptied: frozenset[str] = frozenset()

    def __init__(self, original: T) -> None:
        self.original = original
        self._parts = self._read()
        found: dict[str, None] = {}

        def collect(text: str) -> str:
            # A text keeps its last place, because some guardrails read only the last one.
            found.pop(text, None)
            found[text] = None
            return text

        self._map(TextMapper(collect, self._emptied))
        self.texts = [text for text in found if text]

    def rewritten(self, replacements: Mapping[str, str]) -> T:
        return self._write(self._map(TextMapper(lambda text: replacements.get(text, text), self._emptied)))

    @abstractmethod
    def _read(self) -> Any: ...

    @abstractmethod
    def _map(self, mapper: TextMapper) -> Any: ...

    @abstractmethod
    def _write(self, parts: Any) -> T: ...


class RequestBody(Subject[JsonObject]):
    def _read(self) -> Json:
        body = self.original
        for name in (*_ENCODED_PROMPTS, "prompt", "input"):
            if body.get(name) and (name in _ENCODED_PROMPTS or _has_token_ids(body.get(name))):
                raise unsupported(f"A guardrail cannot read {name}: send text, not token ids.", name)
        names = [name for name in body.names() if name not in _UNREAD]
        for name in names:
            json.loads(bytes(body.raw(name)), object_pairs_hook=_refuse_repeated_names)
        return {name: body.get(name) for name in sorted(names, key=_CONVERSATION.__contains__)}

    def _map(self, mapper: TextMapper) -> Json:
        return {name: mapper.map(value, name) for name, value in self._parts.items()}

    def _write(self, parts: Json) -> JsonObject:
        return self.original.changed({name: new for name, new in parts.items() if new != self._parts[name]})


class JsonAnswer(Subject[bytes]):
    _emptied = SPELLED_OUT

    def _read(self) -> Json:
        return decode_relayed(self.original, Json)

    def _map(self, mapper: TextMapper) -> Json:
        return _map_answer(self._parts, mapper)

    def _write(self, parts: Json) -> bytes:
        return msgspec.json.encode(parts)


class TextAnswer(Subject[bytes]):
    """A transcript as plain text or subtitles."""

    def _read(self) -> str:
        return self.original.decode(errors="replace")

    def _map(self, mapper: TextMapper) -> Any:
        return mapper.map(self._parts, "text")

    def _write(self, parts: str) -> bytes:
        return parts.encode()


class StreamedAnswer(Subject[bytes]):
    """The whole of a stream. Its deltas are joined, so that a guardrail sees no text in pieces."""

    _emptied = SPELLED_OUT

    def _read(self) -> list[tuple[str, Json | bytes]]:
        """Each event's name and data. An event that is no JSON object stays as it came."""
        events: list[tuple[str, Json | bytes]] = [
            (each.event, decode_relayed(each.data, Json) if each.data.lstrip()[:1] == b"{" else each.raw)
            for each in SseFramer().feed(self.original)
        ]
        join_deltas([data for _, data in events if isinstance(data, dict)])
        return events

    def _map(self, mapper: TextMapper) -> list[tuple[str, Json | bytes]]:
        return [
            (name, _map_answer(data, mapper) if type(data) is dict else data) for name, data in self._parts
        ]

    def _write(self, parts: list[tuple[str, Json | bytes]]) -> bytes:
        return b"".join(data if isinstance(data, bytes) else sse(data, name or None) for name, data in parts)


def _refuse_repeated_names(fields: list[tuple[str, Any]]) -> None:
    """Only the last value would be checked, and all would be sent."""
    if len(dict(fields)) < len(fields):
        raise invalid_request("An object in the body has a field twice, so a guardrail cannot check it.")


def _has_token_ids(prompt: Any) -> bool:
    return type(prompt) is list and any(type(each) in (int, list) for each in prompt)


def _map_answer(answer: Json, mapper: TextMapper) -> Json:
    """A Responses event has a whole answer in `response`."""
    generated = {name: value for name, value in answer.items() if name not in (*_NOT_GENERATED, "response")}
    mapped: Json = answer | mapper.map(generated)
    if (inner := answer.get("response")) is not None:
        mapped["response"] = _map_answer(inner, mapper) if type(inner) is dict else mapper.map(inner)
    return mapped
