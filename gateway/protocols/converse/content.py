"""A neutral conversation as Converse's content blocks."""

import re
from collections.abc import Iterator, Sequence
from hashlib import sha256
from typing import Any

from gateway.core.chat import CacheMark, Document, Image, Issuer, Part, Reasoning, Text, ToolCall, ToolResult
from gateway.core.errors import unsupported
from gateway.protocols.turns import arguments_of, without_none

Json = dict[str, Any]

_VALID_ID = re.compile(r"[a-zA-Z0-9_.:-]{1,64}")
_NAME_WORD = re.compile(r"[a-zA-Z0-9()\[\]-]+")
_IMAGE_FORMATS = {"image/jpg": "jpeg", **{f"image/{name}": name for name in ("png", "jpeg", "gif", "webp")}}
_DOCUMENT_FORMATS = {
    "application/pdf": "pdf",
    "application/msword": "doc",
    "application/vnd.ms-excel": "xls",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document": "docx",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet": "xlsx",
    "text/csv": "csv",
    "text/html": "html",
    "text/markdown": "md",
    "text/plain": "txt",
}


def cache_point(mark: CacheMark) -> Json:
    return {"cachePoint": without_none(type="default", ttl="1h" if mark.get("ttl") == "1h" else None)}


class BlockWriter:
    """Writes one request's blocks, in which call ids and document names must be unique.

    Converse refuses tool blocks unless tools are on offer, so without `tools` they are told as text.
    """

    def __init__(self, issuer: Issuer, *, caches: bool, tools: bool) -> None:
        self._issuer = issuer
        self._caches = caches
        self._tools = tools
        self._taken: set[str] = set()
        self._latest_id: dict[str, str] = {}

    def write(self, parts: Sequence[Part]) -> list[Json]:
        blocks: list[Json] = []
        for part in sorted(parts, key=lambda part: not isinstance(part, ToolResult)):
            blocks += self._blocks(part)
            if self._caches and (mark := _mark_of(part)) and blocks and _may_precede_cache_point(blocks[-1]):
                blocks.append(cache_point(mark))
        return blocks

    def _blocks(self, part: Part) -> Iterator[Json]:
        match part:
            case Text() if part.text.strip():
                yield {"text": part.text}
            case Image():
                yield {"image": {"format": _format(part, _IMAGE_FORMATS), "source": {"bytes": part.data}}}
            case Document():
                format, name = _format(part, _DOCUMENT_FORMATS), self._document_name(part)
                yield {"document": {"format": format, "name": name, "source": {"bytes": part.data}}}
            case Reasoning(signature=signature) if signature and signature.issuer == self._issuer:
                signed = {"reasoningText": {"text": part.text, "signature": signature.value}}
                yield {"reasoningContent": {"redactedContent": signature.value} if part.redacted else signed}
            case ToolCall():
                yield self._call(part)
            case ToolResult():
                yield from self._result(part)

    def _call(self, call: ToolCall) -> Json:
        if not self._tools:
            return {"text": f"[Tool call {call.id}: {call.name}({call.arguments})]"}
        id = self._latest_id[call.id] = self._unique(_valid_id(call.id))
        return {"toolUse": {"toolUseId": id, "name": call.name, "input": arguments_of(call)}}

    def _result(self, result: ToolResult) -> list[Json]:
        content = [block for part in result.content for block in self._blocks(part)]
        if not self._tools:
            outcome = "Error from" if result.is_error else "Result of"
            return [{"text": f"[{outcome} tool call {result.call_id}]"}, *content]
        written = without_none(
            toolUseId=self._latest_id.get(result.call_id) or _valid_id(result.call_id),
            content=content or [{"text": "(no output)"}],  # Converse refuses an empty one.
            status="error" if result.is_error else None,
        )
        return [{"toolResult": written}]

    def _document_name(self, document: Document) -> str:
        return self._unique(" ".join(_NAME_WORD.findall((document.name or "")[:180])) or "document")

    def _unique(self, name: str) -> str:
        stem, number = name[:50], len(self._taken)
        while name in self._taken:
            number += 1
            name = f"{stem}-{number}"
        self._taken.add(name)
        return name


def _mark_of(part: Part) -> CacheMark | None:
    if isinstance(part, ToolResult):
        return part.cache or next((inner.cache for inner in part.content if inner.cache), None)
    return None if isinstance(part, Reasoning) else part.cache


def _may_precede_cache_point(block: Json) -> bool:
    return "cachePoint" not in block and "reasoningContent" not in block


def _valid_id(id: str) -> str:
    return id if _VALID_ID.fullmatch(id) else "call_" + sha256(id.encode()).hexdigest()[:32]


def _format(part: Image | Document, formats: dict[str, str]) -> str:
    kind = "an image" if isinstance(part, Image) else "a document"
    if part.data is None:
        raise unsupported(f"Bedrock takes {kind} as base64 data, not as a URL.", "messages")
    media_type = (part.media_type or "application/pdf").lower()
    if media_type not in formats:
        raise unsupported(f"Bedrock does not take {kind} of type {media_type[:100]!r}.", "messages")
    return formats[media_type]
