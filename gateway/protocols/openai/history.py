"""Removes the signatures that the gateway added to a conversation, before it is relayed."""

from collections.abc import Callable

import msgspec
from msgspec import Raw

from gateway.protocols.openai import thinking_blocks
from gateway.protocols.repairs import without
from gateway.protocols.signatures import MARKER, split_call_id
from gateway.wire.json_object import JsonObject

_decode_list = msgspec.json.Decoder(list[Raw]).decode


def clean_list(
    body: JsonObject, name: str, clean: Callable[[JsonObject], JsonObject | None], marker: bytes = MARKER
) -> JsonObject:
    """Apply `clean` to each list entry that contains the marker. None drops it. Others keep their bytes."""
    if marker not in bytes(body):
        return body
    try:
        entries = _decode_list(body.raw(name))
    except msgspec.ValidationError:
        return body
    kept = []
    for entry in entries:
        data = bytes(entry)
        if marker not in data or not data.startswith(b"{"):
            kept.append(entry)
        elif (cleaned := clean(JsonObject.parse(data))) is not None:
            kept.append(Raw(bytes(cleaned)))
    return body.changed({name: Raw(msgspec.json.encode(kept))})


def with_plain_id(fields: JsonObject, name: str) -> JsonObject:
    id = fields.get(name)
    if isinstance(id, str) and (plain := split_call_id(id)[0]) != id:
        return fields.changed({name: plain})
    return fields


def clean_history(body: JsonObject) -> JsonObject:
    return clean_list(body, "messages", _clean_message)


def clean_hosted_history(body: JsonObject) -> JsonObject:
    """Also remove the reasoning of those messages, which OpenAI's and Azure's APIs have no field for."""
    return clean_list(body, "messages", _clean_hosted_message)


def _clean_hosted_message(message: JsonObject) -> JsonObject:
    cleaned = _clean_message(message)
    return message if cleaned is message else without(cleaned, "reasoning", "reasoning_content")


def _clean_message(message: JsonObject) -> JsonObject:
    if MARKER in bytes(message.raw(thinking_blocks.FIELD)):
        message = without(message, thinking_blocks.FIELD)
    message = clean_list(message, "tool_calls", lambda call: with_plain_id(call, "id"))
    return with_plain_id(message, "tool_call_id")
