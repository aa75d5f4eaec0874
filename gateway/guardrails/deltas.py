"""Joins the pieces in which a stream sends its texts, in the events of any client API."""

from collections.abc import Iterator
from typing import Any

from gateway.protocols.values import Json

SPELLED_OUT = frozenset({"logprobs", "token_ids", "tokens", "words", "segments"})
"""They repeat an answer's text in pieces, so a rewritten answer goes without them."""
_STREAMED = frozenset(
    {"content", "text", "reasoning", "reasoning_content", "thinking", "summary", "refusal", "transcript"}
    | {"arguments", "partial_json", "input"}
)


def join_deltas(events: list[Json]) -> None:
    """Move each text whole into its first delta, and leave the later ones empty."""
    texts: dict[object, list[tuple[Json, str]]] = {}
    call_ids: dict[object, Any] = {}
    for event in events:
        for place, holder, field in _deltas(event, call_ids):
            if holder[field]:
                texts.setdefault((place, field), []).append((holder, field))
    for deltas in texts.values():
        whole = "".join(holder[field] for holder, field in deltas)
        for holder, field in deltas:
            holder[field], whole = whole, ""


def _deltas(event: Json, call_ids: dict[object, Any]) -> Iterator[tuple[object, Json, str]]:
    """Each piece of text in an event: the place that it belongs to, its object and its field."""
    kind = str(event.get("type"))
    if not kind.startswith(("response.", "transcript.")):
        yield from _nested_deltas(event, (), call_ids)
    elif type(event.get("delta")) is str and not kind.endswith("audio.delta"):
        indices = [event.get(name) for name in ("output_index", "content_index", "summary_index")]
        yield f"{kind}{indices}", event, "delta"


def _nested_deltas(
    holder: Json, place: tuple[str, ...], call_ids: dict[object, Any]
) -> Iterator[tuple[object, Json, str]]:
    if "index" in holder:
        place += (str(holder["index"]),)
    if "function" in holder:  # Some backends give all tool calls one index.
        call_ids[place] = holder.get("id") or call_ids.get(place)
        place += (str(call_ids[place]),)
    for field, value in holder.items():
        if type(value) is str and field in _STREAMED:
            yield place, holder, field
        elif field not in SPELLED_OUT and field != "input":
            for inner in value if type(value) is list else [value]:
                if type(inner) is dict:
                    yield from _nested_deltas(inner, place, call_ids)
