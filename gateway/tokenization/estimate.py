"""A chat as plain text, to estimate its tokens when there is no chat template."""

import json
from typing import Any

from gateway.core.errors import invalid_request
from gateway.core.tokens import ChatQuery
from gateway.tokenization.media import without_media

MEDIA_TOKENS = 1000
"""What an image, a sound or a file is taken to cost when nothing more is known about it."""

_PROMPT_FIELDS = ("documents", "response_format", "chat_template")
_LABELS = ("role", "type", "cache_control")


def transcript(query: ChatQuery) -> tuple[str, int]:
    """A chat as lines of `role: text`, and the number of media parts that were left out."""
    extras = [query.tools, query.chat_template_kwargs, *map(query.extra.get, _PROMPT_FIELDS)]
    lines = [_as_text(extra) for extra in extras if extra]
    messages, media = without_media(query.messages)
    lines += [f"{message.get('role')}: {message_text(message)}" for message in messages]
    if not query.continue_final_message:
        lines.append("" if query.add_generation_prompt is False else "assistant:")
    return "\n".join(lines), media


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
