"""Where each token stands in its text. `tokenizers` 1.x does not say, so tokens are laid against the text."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby

from gateway.core.errors import unsupported

Span = tuple[int, int]
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


@dataclass(frozen=True, slots=True)
class Marker:
    """An added token: matched whole, and perhaps along with the white space beside it."""

    content: str
    lstrip: bool
    rstrip: bool


def character_spans(pieces: Iterable[bytes], start: int = 0) -> list[Span]:
    """The spans of consecutive pieces of UTF-8. Tokens that share a character each cover all of it."""
    spans = []
    for piece in pieces:
        end = start + len(piece.translate(None, _CONTINUATION_BYTES))
        begins_inside = bool(piece) and piece[0] in _CONTINUATION_BYTES
        spans.append((start - begins_inside, end))
        start = end
    return spans


def align(text: str, tokens: Iterable[bytes | Marker]) -> list[Span]:
    """The span of each token. Raises `unsupported` unless together they spell `text`."""
    spans: list[Span] = []
    for _, group in groupby(tokens, type):
        run = list(group)
        if pieces := [token for token in run if isinstance(token, bytes)]:
            spans += _align_pieces(text, pieces, _end(spans))
        for token in run:
            if isinstance(token, Marker):
                spans.append(_align_marker(text, token, _end(spans)))
    _require(_end(spans) == len(text))
    return spans


def trim(text: str, tokens: list[bytes | Marker], spans: list[Span], keep_first_space: bool) -> list[Span]:
    """Leave out the spaces at either end of each span, as a tokenizer's `trim_offsets` asks."""
    trimmed = []
    for token, (start, end) in zip(tokens, spans, strict=True):
        covered, spaces = text[start:end], None if isinstance(token, Marker) else " "
        leading = len(covered) - len(covered.lstrip(spaces))
        trailing = len(covered) - len(covered.rstrip(spaces))
        if not (keep_first_space and start == 0 and leading == 1):
            start += leading
        trimmed.append((start, max(start, end - trailing)))
    return trimmed


def _align_pieces(text: str, pieces: list[bytes], start: int) -> list[Span]:
    spelled = b"".join(pieces).decode(errors="replace")
    if text.startswith(spelled, start):
        return character_spans(pieces, start)
    # The tokenizer put a space in front, which counts as part of the character that follows.
    _require(spelled.startswith(" ") and text.startswith(spelled[1:], start))
    spans = character_spans([pieces[0][1:], *pieces[1:]], start)
    spans[0] = (start, max(spans[0][1], start + 1))
    return spans


def _align_marker(text: str, marker: Marker, start: int) -> Span:
    at = text.find(marker.content, start)
    _require(at == start or (at > start and marker.lstrip and text[start:at].isspace()))
    end = at + len(marker.content)
    while marker.rstrip and text[end : end + 1].isspace():
        end += 1
    return start, end


def _end(spans: list[Span]) -> int:
    return spans[-1][1] if spans else 0


def _require(condition: bool) -> None:
    if not condition:
        raise unsupported("Offsets cannot be derived: the tokenizer changes or drops part of this text.")
