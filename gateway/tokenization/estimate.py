"""Estimates for what cannot be rendered: a chat as plain text, and media."""

import json
from typing import Any

from gateway.core.errors import invalid_request
from gateway.core.tokens import ChatQuery
from gateway.tokenization.images.estimates import estimate_image
from gateway.tokenization.images.header import size_of
from gateway.tokenization.images.processors import ImageProcessor, approximate_length
from gateway.tokenization.media import is_image, without_media

MEDIA_TOKENS = 1000
"""What a sound, a video or a file is taken to cost when nothing more is known about it."""

_MARKUP_TOKENS = 8
"""At most what a template prints around an image."""
_PROMPT_FIELDS = ("documents", "response_format", "chat_template")
_LABELS = ("role", "type", "cache_control")


def estimate_media(part: dict[str, Any], model: str, processor: ImageProcessor | None = None) -> int:
    if not is_image(part):
        return MEDIA_TOKENS
    if processor is None:
        return estimate_image(part, model)
    expansion = processor.expand(size) if (size := size_of(part)) else processor.largest()
    return approximate_length(expansion) + _MARKUP_TOKENS


def transcript(query: ChatQuery) -> str:
    """A chat as lines of `role: text`, without its media."""
    extras = [query.tools, query.chat_template_kwargs, *map(query.extra.get, _PROMPT_FIELDS)]
    lines = [_as_text(extra) for extra in extras if extra]
    messages = without_media(query.messages)
    lines += [f"{message.get('role')}: {message_text(message)}" for message in messages]
    if not query.continue_final_message:
        lines.append("" if query.add_generation_prompt is False else "assistant:")
    return "\n".join(lines)


def message_text(message: dict[str, Any]) -> str:
    """What a model reads of a message, but for its role. The shape of its content makes no difference."""
    texts = []
    for name, value in message.items():
        if name == "content" and isinstance(value, list):
            texts += [text for part in value for text in _texts_of(part)]
        elif name not in _LABELS:
            texts.append(value)
    return "\n".join(_as_text(text) for text in texts if text)


def _texts_of(part: Any) -> list[Any]:
    if not isinstance(part, dict):
        return [part]
    return [value for name, value in part.items() if name not in _LABELS]


def _as_text(value: Any) -> str:
    try:
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    except RecursionError:
        raise invalid_request("The request is nested too deeply.") from None
