"""OpenRouter's `reasoning_details`, which carry the signatures of the model behind it."""

from typing import Any

from gateway.core.chat import Signature
from gateway.protocols.buffers import BufferLimit
from gateway.protocols.signatures import model_signature
from gateway.protocols.values import Json, object_text

_STREAMED_FIELDS = ("text", "summary")


class ReasoningDetails:
    """Joins the pieces of each detail, which a stream sends one by one."""

    def __init__(self, model: str) -> None:
        self._model = model
        self._details: list[Json] = []
        self._texts: list[list[str]] = []
        self._limit = BufferLimit()
        self.is_signed = False

    def add(self, pieces: Any) -> None:
        for piece in pieces if isinstance(pieces, list) else ():
            if not isinstance(piece, dict):
                continue
            self._limit.reserve(len(object_text(piece)))
            if not self._continues_last(piece):
                self._details.append({})
                self._texts.append([])
            self._details[-1] |= {name: value for name, value in piece.items() if value not in (None, "")}
            self._texts[-1] += [text for name in _STREAMED_FIELDS if isinstance(text := piece.get(name), str)]
            self.is_signed |= _is_signed(piece)

    def take(self) -> Signature:
        """Return the details so far as one signature, and start again."""
        for detail, texts in zip(self._details, self._texts, strict=True):
            detail.update((name, "".join(texts)) for name in _STREAMED_FIELDS if name in detail)
        signature = model_signature("chat", self._model, self._details)
        self._details, self._texts, self.is_signed = [], [], False
        return signature

    def _continues_last(self, piece: Json) -> bool:
        if not self._details or _is_signed(last := self._details[-1]):
            return False
        return all(piece.get(name) == last.get(name) for name in ("type", "index"))


def _is_signed(detail: Json) -> bool:
    return bool(detail.get("signature") or detail.get("data"))
