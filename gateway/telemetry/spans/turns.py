"""The messages of a request or an answer in any client API, in the shape that a span shows them.

The translators' readers do not fit here: they refuse what they cannot carry over, and rename roles.
"""

from collections.abc import Iterator
from typing import Any, Literal

from msgspec import Struct

from gateway.protocols.request import Api
from gateway.telemetry.spans.json_access import Json, as_list, as_object, as_objects, as_text, to_json

IMAGE_TYPES = ("image_url", "image", "input_image", "computer_screenshot")


class Part(Struct):
    type: Literal["text", "image", "reasoning"]
    value: str
    """The text, or the image's URL."""


class Call(Struct):
    id: str
    name: str
    arguments: str


class Turn(Struct):
    role: str
    content: str = ""
    parts: dict[int, Part] = {}
    """By their place in the message, where other kinds of part leave gaps."""
    calls: list[Call] = []
    call_id: str = ""
    name: str = ""


def input_turns(api: Api | None, request: Json) -> Iterator[Turn]:
    if api is Api.MESSAGES:
        if system := request.get("system"):
            yield _turn("system", system)
        for message in as_objects(request.get("messages")):
            yield from _anthropic_turns(message)
    elif api is Api.RESPONSES:
        if instructions := request.get("instructions"):
            yield _turn("system", instructions)
        if text := as_text(request.get("input")):
            yield Turn("user", text)
        yield from map(_item_turn, as_objects(request.get("input")))
    else:
        yield from map(_chat_turn, as_objects(request.get("messages")))


def output_turns(api: Api | None, answer: Json) -> list[Turn]:
    """One turn for each choice."""
    if api is Api.MESSAGES:
        return [_with_plain_text(turn) for turn in _anthropic_turns(answer)]
    if api is Api.RESPONSES:
        items = list(map(_item_turn, as_objects(answer.get("output"))))
        parts = [part for item in items for part in item.parts.values()]
        calls = [call for item in items for call in item.calls]
        return (
            [_with_plain_text(Turn("assistant", parts=dict(enumerate(parts)), calls=calls))] if items else []
        )
    return [_chat_turn(as_object(choice.get("message"))) for choice in as_objects(answer.get("choices"))]


def finish_reason(api: Api | None, answer: Json) -> str:
    if api is Api.MESSAGES:
        return as_text(answer.get("stop_reason"))
    if api is Api.RESPONSES:
        return as_text(as_object(answer.get("incomplete_details")).get("reason") or answer.get("status"))
    choices = as_objects(answer.get("choices"))
    return as_text(choices[0].get("finish_reason")) if choices else ""


def _chat_turn(message: Json) -> Turn:
    turn = _turn(message.get("role"), message.get("content"))
    turn.call_id, turn.name = as_text(message.get("tool_call_id")), as_text(message.get("name"))
    reasoning = as_text(message.get("reasoning_content") or message.get("reasoning"))
    if reasoning and not turn.parts:
        turn.parts[0] = Part("reasoning", reasoning)
    for call in as_objects(message.get("tool_calls")):
        turn.calls.append(_call(call.get("id"), as_object(call.get("function") or call.get("custom"))))
    return turn


def _anthropic_turns(message: Json) -> Iterator[Turn]:
    """Each tool result becomes a turn of its own, as in a chat."""
    blocks = as_objects(message.get("content"))
    results = [block for block in blocks if block.get("type") == "tool_result"]
    for result in results:
        yield _tool_turn(result.get("tool_use_id"), result.get("content"))
    turn = _turn(message.get("role"), message.get("content"))
    turn.parts = dict(enumerate(turn.parts.values()))
    for block in blocks:
        if block.get("type") in ("tool_use", "server_tool_use", "mcp_tool_use"):
            turn.calls.append(_call(block.get("id"), block))
    if turn.parts or turn.calls or not results:
        yield turn


def _item_turn(item: Json) -> Turn:
    kind = as_text(item.get("type"))
    if kind.endswith("_call"):
        return Turn("assistant", calls=[_call(item.get("call_id") or item.get("id"), {"name": kind} | item)])
    if kind.endswith("_call_output"):
        return _tool_turn(item.get("call_id"), item.get("output"))
    if kind == "reasoning":
        return _turn("assistant", as_list(item.get("content")) or item.get("summary"))
    return _turn(item.get("role"), item.get("content"))


def _turn(role: Any, content: Any) -> Turn:
    turn = Turn(as_text(role), as_text(content))
    for index, block in enumerate(as_objects(content)):
        if part := _part(block):
            turn.parts[index] = part
    return turn


def _tool_turn(call_id: Any, content: Any) -> Turn:
    turn = _with_plain_text(_turn("tool", content))
    turn.call_id = as_text(call_id)
    return turn


def _with_plain_text(turn: Turn) -> Turn:
    """Text parts become the content, which is where viewers and evaluators look for an answer."""
    parts = turn.parts.values()
    turn.content += "".join(part.value for part in parts if part.type == "text")
    turn.parts = dict(enumerate(part for part in parts if part.type != "text"))
    return turn


def _part(block: Json) -> Part | None:
    kind = block.get("type")
    if kind in ("text", "input_text", "output_text", "refusal"):
        return Part("text", as_text(block.get("text") or block.get("refusal")))
    if kind in ("thinking", "reasoning_text", "summary_text"):
        return Part("reasoning", as_text(block.get("thinking") or block.get("text")))
    return Part("image", _image_url(block)) if kind in IMAGE_TYPES else None


def _image_url(block: Json) -> str:
    image = block.get("image_url") or block.get("source")
    if data := as_text(as_object(image).get("data")):
        return f"data:{as_text(as_object(image).get('media_type'))};base64,{data}"
    return as_text(image) or as_text(as_object(image).get("url"))


def _call(call_id: Any, call: Json) -> Call:
    arguments = call.get("arguments", call.get("input", ""))
    text = arguments if type(arguments) is str else to_json(arguments)
    return Call(as_text(call_id), as_text(call.get("name")), text)
