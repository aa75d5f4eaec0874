"""Between OpenAI's chat format and the messages of `RenderChatCompletion`."""

from typing import Any

import msgspec

from gateway.core.errors import invalid_request, unsupported
from gateway.core.tokens import ChatQuery
from gateway.protocols.grpc_tokenizer import tokenizer_pb2 as pb
from gateway.wire.json_limits import MAX_NODES

_MESSAGE_FIELDS = frozenset({"role", "content", "tool_calls"})
_OPTIONS_WITHOUT_A_FIELD = ("reasoning_effort", "documents")
_REPEATED_TAG_ENDS = b"\x12\x1a\x00"
"""The last byte of the tag of a message or a content part: as it is usually written, or padded."""


def check_size(data: bytes) -> None:
    """Refuse before parsing, which turns the two bytes of an empty message into hundreds."""
    if len(data) - len(data.translate(None, _REPEATED_TAG_ENDS)) > MAX_NODES:
        raise invalid_request(f"The chat has more than {MAX_NODES} messages, parts and fields.", "messages")


def read_request(request: pb.RenderChatCompletionRequest) -> dict[str, Any]:
    """The body of a chat request."""
    body: dict[str, Any] = {"messages": [_read_message(message) for message in request.messages]}
    if request.tools_json:
        body["tools"] = _parse(request.tools_json, "tools_json")
    if request.chat_template:
        body["chat_template"] = request.chat_template
    # Clients always set it. True is left out, which means the same and which no engine refuses.
    is_default = request.add_generation_prompt and not request.continue_final_message
    if request.HasField("add_generation_prompt") and not is_default:
        body["add_generation_prompt"] = request.add_generation_prompt
    if request.continue_final_message:
        body["continue_final_message"] = True
    if request.chat_template_kwargs:
        body["chat_template_kwargs"] = _parse(request.chat_template_kwargs, "chat_template_kwargs")
    return body


def write_request(query: ChatQuery, model: str) -> pb.RenderChatCompletionRequest:
    given = [name for name in _OPTIONS_WITHOUT_A_FIELD if query.extra.get(name)]
    if query.add_special_tokens or given:
        name = "add_special_tokens" if query.add_special_tokens else given[0]
        raise unsupported(f"A gRPC tokenizer cannot honour {name} on a chat.", name)
    try:
        return pb.RenderChatCompletionRequest(
            model_name=model,
            messages=[_write_message(message) for message in query.messages],
            tools_json=_dump(query.tools),
            chat_template=query.extra.get("chat_template"),
            # Always set, since older sidecars read an unset flag as false.
            add_generation_prompt=query.add_generation_prompt is not False,
            continue_final_message=bool(query.continue_final_message),
            chat_template_kwargs=_dump(query.chat_template_kwargs),
        )
    except (TypeError, ValueError, LookupError):
        raise invalid_request("The chat is not in OpenAI's format.", "messages") from None


def carries_all_of(query: ChatQuery) -> bool:
    """The protocol has no place for `name`, `tool_call_id` or reasoning, which some templates print."""
    return not any(
        value and name not in _MESSAGE_FIELDS for message in query.messages for name, value in message.items()
    )


def read_features(features: pb.MultiModalFeatures) -> dict[str, Any]:
    """As vLLM's render route gives them."""
    return {
        "mm_hashes": {kind: list(hashes.values) for kind, hashes in features.mm_hashes.items()},
        "mm_placeholders": {
            kind: [{"offset": place.offset, "length": place.length} for place in places.ranges]
            for kind, places in features.mm_placeholders.items()
        },
    }


def write_features(features: dict[str, Any]) -> pb.MultiModalFeatures:
    written = pb.MultiModalFeatures()
    for kind, hashes in (features.get("mm_hashes") or {}).items():
        written.mm_hashes[kind].values.extend(hashes)
    for kind, places in (features.get("mm_placeholders") or {}).items():
        for place in places:
            written.mm_placeholders[kind].ranges.add(offset=place["offset"], length=place["length"])
    return written


def _read_message(message: pb.ChatMessage) -> dict[str, Any]:
    content: object = message.content if message.HasField("content") else None
    if message.content_parts:
        content = [_read_part(part) for part in message.content_parts]
    read = {"role": message.role, "content": content}
    if message.tool_calls_json:
        read["tool_calls"] = _parse(message.tool_calls_json, "tool_calls_json")
    return read


def _read_part(part: pb.ContentPart) -> dict[str, Any]:
    if part.HasField("image_url"):
        return {"type": part.type, "image_url": {"url": part.image_url.url}}
    return {"type": part.type, "text": part.text}


def _write_message(message: dict[str, Any]) -> pb.ChatMessage:
    content = message.get("content")
    return pb.ChatMessage(
        role=message["role"],
        content=None if isinstance(content, list) else content,
        content_parts=map(_write_part, content) if isinstance(content, list) else None,
        tool_calls_json=_dump(message.get("tool_calls")),
    )


def _write_part(part: Any) -> pb.ContentPart:
    match part:
        case str(text) | {"type": "text", "text": str(text)}:
            return pb.ContentPart(type="text", text=text)
        case {"type": "image_url", "image_url": {"url": str(url)} | str(url)}:
            return pb.ContentPart(type="image_url", image_url=pb.ImageUrl(url=url))
    raise unsupported("A gRPC tokenizer takes only text and image_url parts.", "messages")


def _parse(text: str, field: str) -> msgspec.Raw:
    """It stays undecoded until the pipeline has checked the size of the whole body."""
    try:
        return msgspec.json.decode(text, type=msgspec.Raw)
    except (msgspec.MsgspecError, RecursionError):
        raise invalid_request(f"{field} is not valid JSON.", field) from None


def _dump(value: object) -> str | None:
    return msgspec.json.encode(value).decode() if value else None
