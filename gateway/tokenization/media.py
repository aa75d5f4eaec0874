"""Images, sounds and files in a chat."""

from typing import Any

from gateway.core.tokens import ChatQuery

_FIELDS = frozenset(
    {"image_url", "audio_url", "video_url", "input_audio", "file"}
    | {"image_embeds", "audio_embeds", "video_embeds", "prompt_embeds"}
)
_TYPES = _FIELDS | {"image", "audio", "video", "document", "input_image", "input_file"}
_TEXT_FIELDS = ("text", "thinking", "refusal")


def media_parts(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    contents = [content for message in messages if isinstance(content := message.get("content"), list)]
    return [part for content in contents for part in content if is_media(part)]


def has_media(query: object) -> bool:
    return isinstance(query, ChatQuery) and bool(media_parts(query.messages))


def without_media(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    kept = []
    for message in messages:
        content = message.get("content")
        if isinstance(content, list):
            parts = [part for part in content if not is_media(part)]
            # An engine may read such a part as text, whatever else it holds.
            texts = [part.get(name) for part in content if is_media(part) for name in _TEXT_FIELDS]
            parts += [{"type": "text", "text": text} for text in texts if text and isinstance(text, str)]
            message = {**message, "content": parts}
        kept.append(message)
    return kept


def with_placeholders(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Each media part becomes the bare image part that templates take."""
    return [
        {**message, "content": [{"type": "image"} if is_media(part) else part for part in content]}
        if isinstance(content := message.get("content"), list)
        else message
        for message in messages
    ]


def is_media(part: object) -> bool:
    if not isinstance(part, dict):
        return False
    kind = part.get("type")
    if kind == "text" or not isinstance(kind, str | None):
        return False
    return kind in _TYPES or not _FIELDS.isdisjoint(part)


def is_image(part: dict[str, Any]) -> bool:
    """`part` is known to be media."""
    return "image" in (part.get("type") or "") or "image_url" in part


def is_plain_image(part: dict[str, Any]) -> bool:
    """OpenAI's image part, with no field that could change how an engine reads it."""
    return part.get("type") == "image_url" and part.keys() <= {"type", "image_url", "cache_control"}
