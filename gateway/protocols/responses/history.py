"""The items of a Responses conversation: those that a request refers to, and those that an answer adds."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Raw, Struct

from gateway.core.errors import invalid_request
from gateway.core.stored_response import StoredItem
from gateway.protocols.codec import decode_relayed
from gateway.protocols.fields import Fields
from gateway.protocols.values import Json
from gateway.wire.json_object import JsonObject
from gateway.wire.sse import SseFramer, sse

PREVIOUS = "previous_response_id"
MAX_REFERENCES = 4096


class _Item(Struct, gc=False):
    id: Any = None
    type: Any = None
    role: Any = None


class Input:
    """A request's own items, and what it refers to."""

    def __init__(self, body: JsonObject) -> None:
        self.previous = Fields(body).text(PREVIOUS) or None
        self._items = _items_of(body)
        self._references = list(map(_referenced_id, self._items))
        self.references = set(filter(None, self._references))
        if len(self.references) > MAX_REFERENCES:
            raise invalid_request(f"input refers to more than {MAX_REFERENCES} items.", "input")

    def conversation(
        self, earlier: bytes, known: Mapping[str, StoredItem], max_bytes: int
    ) -> list[Raw] | None:
        """The earlier items and then its own, with each reference replaced. None if that is too large."""
        items = msgspec.json.decode(earlier, type=list[Raw])
        for item, id in zip(self._items, self._references, strict=True):
            if id is None:
                items.append(item)
            elif (body := known[id].body) is not None:
                items.append(Raw(body))
        return items if sum(map(len, items)) <= max_bytes else None


class FinalResponse:
    """The response object of a plain answer, or of a stream's last event."""

    def __init__(self, answer: bytes, is_stream: bool) -> None:
        self._event: Json | None = None
        if is_stream:
            start = answer.rfind(b"\n\n", 0, -2) + 1
            self._before = answer[: start + bool(start)]
            self._event = decode_relayed(SseFramer().feed(answer[start:])[-1].data, Json)
        self.fields: Json = decode_relayed(answer, Json) if self._event is None else self._event["response"]

    @property
    def is_stored_by_provider(self) -> bool:
        return self.fields.get("store") is True or self.fields.get("background") is True

    @property
    def is_finished(self) -> bool:
        return self.fields.get("status") not in ("queued", "in_progress")

    def output(self, issuer: str | None) -> list[StoredItem]:
        """In the form that any backend can take. An item that has no id gets an empty one."""
        items = []
        for item in self.fields.get("output") or ():
            portable = item if issuer is None else _portable(item)
            body = None if portable is None else msgspec.json.encode(portable)
            items.append(StoredItem(str(item.get("id") or ""), issuer, body))
        return items

    def to_bytes(self) -> bytes:
        if self._event is None:
            return msgspec.json.encode(self.fields)
        return self._before + sse(self._event, self._event.get("type"))


def _items_of(body: JsonObject) -> list[Raw]:
    raw = body.raw("input")
    if memoryview(raw)[0] == ord('"'):
        return [Raw(msgspec.json.encode({"role": "user", "content": raw}))]
    try:
        return msgspec.json.decode(raw, type=list[Raw] | None) or []
    except msgspec.ValidationError:
        raise invalid_request("input must be a string or a list of items.", "input") from None


def _referenced_id(raw: Raw) -> str | None:
    """A reference may leave out its type."""
    item = msgspec.json.decode(raw, type=_Item) if memoryview(raw)[0] == ord("{") else _Item()
    is_reference = item.type == "item_reference" or (item.type is None and item.role is None)
    return item.id if is_reference and type(item.id) is str and item.id else None


def _portable(item: Json) -> Json | None:
    """Another account knows neither a provider's ids nor its reasoning."""
    if item.get("type") == "reasoning":
        return None
    return {name: value for name, value in item.items() if name != "id"}
