"""Guesses, for when there is no tokenizer or no chat template."""

import json
from typing import Any

from gateway.core.errors import invalid_request
from gateway.core.tokens import ChatQuery, PromptQuery, Query
from gateway.tokenization.media import without_media

MEDIA_TOKENS = 1000
"""What an image, a sound or a file is taken to cost. Its size in base64 says nothing about that."""


def estimate_tokens(query: Query) -> int:
    """A guess that needs no tokenizer. It does not check that the query is well formed."""
    if isinstance(query, PromptQuery):
        return _estimate_text(query.prompt)
    text, media = transcript(query)
    return _estimate_text(text) + len(query.messages) + media * MEDIA_TOKENS


def _estimate_text(text: str) -> int:
    """Four ASCII characters make a token, and so do two further bytes of UTF-8."""
    further_bytes = 0 if text.isascii() else len(text.encode(errors="replace")) - len(text)
    return (len(text) + 3) // 4 + further_bytes // 2


def transcript(query: ChatQuery) -> tuple[str, int]:
    """A chat as lines of `role: text`, and the number of media parts that were left out."""
    lines = [_as_text(query.tools)] if query.tools else []
    messages, media = without_media(query.messages)
    for message in messages:
        content = message.get("content")
        texts = [message.get("reasoning") or message.get("reasoning_content")]
        for part in content if isinstance(content, list) else [content]:
            texts.append(part.get("text", part) if isinstance(part, dict) else part)
        texts.append(message.get("tool_calls"))
        lines.append(f"{message.get('role')}: " + "\n".join(_as_text(text) for text in texts if text))
    if not query.continue_final_message:
        lines.append("" if query.add_generation_prompt is False else "assistant:")
    return "\n".join(lines), media


def _as_text(value: Any) -> str:
    try:
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    except RecursionError:
        raise invalid_request("The request is nested too deeply.") from None
