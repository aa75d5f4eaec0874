"""Images, sounds and files in a chat, whose tokens only an engine knows."""

from typing import Any

from gateway.core.tokens import ChatQuery, Query

_FIELDS = frozenset(
    {"image_url", "audio_url", "video_url", "input_audio", "file"}
    | {"image_embeds", "audio_embeds", "video_embeds", "prompt_embeds"}
)
_TYPES = _FIELDS | {"image", "audio", "video", "document", "input_image", "input_file"}
_TEXT_FIELDS = ("text", "thinking", "refusal")


def without_media(messages: list[dict[str, Any]]) -> tuple[list[dict[str, Any]], int]:
    """The messages less their media parts, and how many of those there were."""
    kept, media = [], 0
    for message in messages:
        content = message.get("content")
        if isinstance(content, list):
            parts = [part for part in content if not is_media(part)]
            media += len(content) - len(parts)
            # An engine may read such a part as text, whatever else it holds.
            texts = [part.get(name) for part in content if is_media(part) for name in _TEXT_FIELDS]
            parts += [{"type": "text", "text": text} for text in texts if text and isinstance(text, str)]
            message = {**message, "content": parts}
        kept.append(message)
    return kept, media


def has_media(query: Query) -> bool:
    return isinstance(query, ChatQuery) and without_media(query.messages)[1] > 0


def is_media(part: object) -> bool:
    if not isinstance(part, dict):
        return False
    kind = part.get("type")
    if kind == "text" or not isinstance(kind, str | None):
        return False
    return kind in _TYPES or not _FIELDS.isdisjoint(part)
