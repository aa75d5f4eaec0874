"""A stream's events, folded into the one answer that they amount to."""

from collections.abc import Iterable, Iterator
from typing import Any

from gateway.protocols.request import Api
from gateway.telemetry.spans.capture import decode
from gateway.telemetry.spans.json_access import Json, as_object, as_objects, as_text, index_of
from gateway.wire.sse import SseFramer

_GROWING = frozenset(
    {"content", "text", "refusal", "reasoning", "reasoning_content", "arguments", "transcript", "data"}
    | {"thinking", "signature", "partial_json"}
)


class _Pieces(list[str]):
    """Text that is joined at the end, since adding to it piece by piece takes quadratic time."""


def fold(api: Api | None, stream: Iterable[bytes]) -> Json:
    folder = (
        _fold_message if api is Api.MESSAGES else _fold_response if api is Api.RESPONSES else _fold_choices
    )
    folded: Json = _joined(folder(_events(stream)))
    return folded


def _events(stream: Iterable[bytes]) -> Iterator[Json]:
    framer = SseFramer()
    for data in stream:
        for frame in framer.feed(data):
            if type(event := decode(frame.data)) is dict:
                yield event


def _fold_choices(events: Iterable[Json]) -> Json:
    answer: Json = {}
    choices: dict[int, Json] = {}
    calls: dict[int, dict[int, Json]] = {}
    for event in events:
        for piece in as_objects(event.pop("choices", None)):
            index = index_of(piece)
            if "delta" in piece:
                piece["message"] = delta = as_object(piece.pop("delta"))
                for position, call in enumerate(as_objects(delta.pop("tool_calls", None))):
                    _merge(calls.setdefault(index, {}).setdefault(index_of(call, default=position), {}), call)
            _merge(choices.setdefault(index, {}), piece)
        answer.update({name: value for name, value in event.items() if value is not None})
    for index, by_position in calls.items():
        as_object(choices[index].get("message"))["tool_calls"] = _in_order(by_position)
    return answer | {"choices": _in_order(choices)}


def _fold_message(events: Iterable[Json]) -> Json:
    message: Json = {}
    blocks: dict[int, Json] = {}
    for event in events:
        delta = as_object(event.get("delta"))
        match event.get("type"):
            case "message_start":
                message = as_object(event.get("message"))
            case "content_block_start":
                _merge(blocks.setdefault(index_of(event), {}), as_object(event.get("content_block")))
            case "content_block_delta":
                delta.pop("type", None)
                if "citation" in delta:
                    delta["citations"] = [delta.pop("citation")]
                _merge(blocks.setdefault(index_of(event), {}), delta)
            case "message_delta":
                _merge(message, delta | {"usage": event.get("usage")})
    for block in blocks.values():
        if arguments := as_text(_joined(block.pop("partial_json", None))):
            whole = decode(arguments.encode())
            block["input"] = arguments if whole is None else whole
    return message | {"content": _in_order(blocks)}


def _fold_response(events: Iterable[Json]) -> Json:
    """The last event holds the whole response. The items matter when a stream was cut short."""
    response: Json = {}
    items: dict[int, Json] = {}
    for event in events:
        response = as_object(event.get("response")) or response
        index, delta = index_of(event, "output_index"), as_text(event.get("delta"))
        match event.get("type"):
            case "response.output_item.added" | "response.output_item.done":
                items[index] = as_object(event.get("item"))
            case "response.function_call_arguments.delta":
                _merge(items.setdefault(index, {}), {"arguments": delta})
            case "response.output_text.delta":
                item = items.setdefault(index, {})
                item["content"] = as_objects(item.get("content")) or [{"type": "output_text"}]
                _merge(item["content"][-1], {"text": delta})
    return response if response.get("output") else response | {"output": _in_order(items)}


def _merge(whole: Json, piece: Json) -> None:
    for name, value in piece.items():
        if value is None or value == "":
            continue
        kind, earlier = type(value), whole.get(name)
        if kind is str and name in _GROWING:
            if type(earlier) is not _Pieces:
                earlier = whole[name] = _Pieces()
            earlier.append(value)
        elif kind is dict:
            whole[name] = as_object(earlier)
            _merge(whole[name], value)
        elif kind is list and type(earlier) is list:
            earlier += value
        else:
            whole[name] = value


def _joined(value: Any) -> Any:
    if type(value) is _Pieces:
        return "".join(value)
    if type(value) is dict:
        return {name: _joined(item) for name, item in value.items()}
    return [_joined(item) for item in value] if type(value) is list else value


def _in_order(items: dict[int, Json]) -> list[Json]:
    return [items[index] for index in sorted(items)]
