"""Character offsets of tokens. `tokenizers` 1.x gives none, so the tokens are aligned with the text."""

from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, groupby

from gateway.core.errors import unsupported

Span = tuple[int, int]
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


class Offsets:
    def __init__(self, tokens: list[int], spans: Iterable[Span]) -> None:
        self.tokens = tokens
        self.pairs = array("I", chain.from_iterable(spans))
        """Each token's start and end, in characters. An array is far smaller than a list of tuples."""


@dataclass(frozen=True, slots=True)
class AddedText:
    """The text of an added token, and whether it absorbs the white space on its left and right."""

    content: str
    lstrip: bool
    rstrip: bool


def character_spans(pieces: Iterable[bytes], start: int = 0) -> Iterator[Span]:
    """The spans of consecutive pieces of UTF-8. Tokens that share a character each cover all of it."""
    for piece in pieces:
        end = start + len(piece.translate(None, _CONTINUATION_BYTES))
        begins_inside = bool(piece) and piece[0] in _CONTINUATION_BYTES
        yield start - begins_inside, end
        start = end


def align(text: str, tokens: Iterable[bytes | AddedText]) -> Iterator[Span]:
    """The span of each token. Raises `unsupported` if the tokens do not add up to `text`."""
    end = 0
    for _, run in groupby(tokens, type):
        pieces = []
        for token in run:
            if isinstance(token, AddedText):
                start, end = _align_added(text, token, end)
                yield start, end
            else:
                pieces.append(token)
        for start, end in _align_pieces(text, pieces, end):  # noqa: B020
            yield start, end
    _require(end == len(text))


def trim(
    text: str, tokens: list[bytes | AddedText], spans: Iterable[Span], keep_first_space: bool
) -> Iterator[Span]:
    """Leave out the spaces at either end of each span, as a tokenizer's `trim_offsets` asks."""
    for token, (start, end) in zip(tokens, spans, strict=True):
        covered, spaces = text[start:end], None if isinstance(token, AddedText) else " "
        leading = len(covered) - len(covered.lstrip(spaces))
        trailing = len(covered) - len(covered.rstrip(spaces))
        if not (keep_first_space and start == 0 and leading == 1):
            start += leading
        yield start, max(start, end - trailing)


def _align_pieces(text: str, pieces: list[bytes], start: int) -> Iterator[Span]:
    joined = bytearray()
    for piece in pieces:  # `join` would hold the GIL throughout.
        joined += piece
    decoded = joined.decode(errors="replace")
    if text.startswith(decoded, start):
        return character_spans(pieces, start)
    # The tokenizer put a space in front, which counts as part of the character that follows.
    _require(decoded.startswith(" ") and text.startswith(decoded[1:], start))
    spans = character_spans([pieces[0][1:], *pieces[1:]], start)
    return chain([(start, max(next(spans)[1], start + 1))], spans)


def _align_added(text: str, added: AddedText, start: int) -> Span:
    at = text.find(added.content, start)
    _require(at == start or (at > start and added.lstrip and text[start:at].isspace()))
    end = at + len(added.content)
    while added.rstrip and text[end : end + 1].isspace():
        end += 1
    return start, end


def _require(condition: bool) -> None:
    if not condition:
        raise unsupported("Offsets cannot be derived: the tokenizer changes or drops part of this text.")
