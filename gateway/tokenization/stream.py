"""Incremental detokenization. It emits only whole characters, and never revises text that it has emitted."""

import codecs
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import Protocol

_Utf8Decoder = codecs.getincrementaldecoder("utf-8")
_PROMPT_CONTEXT = 8
"""How many of a prompt's last tokens can affect the next text: a character's bytes, and one before them."""


class TokenDecoder(Protocol):
    def step(self, token: int) -> str:
        """The text that this token completes."""

    def flush(self) -> str:
        """U+FFFD for a character that was begun and will not be completed."""


class ByteDecoder:
    """For vocabularies in which a token is the same bytes wherever it stands."""

    def __init__(self, piece: Callable[[int], bytes]) -> None:
        self._piece = piece
        self._utf8 = _Utf8Decoder("replace")

    def step(self, token: int) -> str:
        return self._utf8.decode(self._piece(token))

    def flush(self) -> str:
        return self._utf8.decode(b"", final=True)


class ContextDecoder:
    """For vocabularies in which a token's text depends on the one before, as with word boundaries.

    A token's text is what it adds to the decoding of its predecessor. Byte-fallback tokens are first
    gathered into valid characters, because one bad byte makes the library replace the whole run of them.
    """

    def __init__(self, decode: Callable[[list[int]], str], byte_tokens: Mapping[int, int]) -> None:
        self._decode = decode
        self._byte_of = byte_tokens
        self._token_of = {byte: token for token, byte in byte_tokens.items()}
        self._utf8 = _Utf8Decoder("replace")
        self._previous: list[int] = []

    def step(self, token: int) -> str:
        byte = self._byte_of.get(token)
        if byte is None:
            return self.flush() + self._advance([token])
        return self._advance_by_text(self._utf8.decode(bytes([byte])))

    def flush(self) -> str:
        return self._advance_by_text(self._utf8.decode(b"", final=True))

    def _advance_by_text(self, characters: str) -> str:
        tokens = [self._token_of.get(byte, -1) for byte in characters.encode()]
        return self._advance(tokens) if tokens and -1 not in tokens else characters

    def _advance(self, tokens: list[int]) -> str:
        before, self._previous = self._previous, tokens
        return self._decode(before + tokens)[len(self._decode(before)) :]


class StreamDetokenizer:
    """The text of one generation. It never shows an end-of-sequence token, and ends before a stop string."""

    def __init__(
        self,
        decoder: TokenDecoder,
        *,
        is_visible: Callable[[int], bool],
        eos_token_ids: frozenset[int],
        prompt_tokens: Sequence[int],
        stop: Sequence[str],
    ) -> None:
        self.stopped = False
        """An end-of-sequence token or a stop string was found, so generation can end."""
        self.stop_string: str | None = None
        """The stop string that was found. Ids after it are ignored."""
        self._decoder = decoder
        self._is_visible = is_visible
        self._eos_token_ids = eos_token_ids
        self._stops = [text for text in ([stop] if isinstance(stop, str) else stop) if text]
        self._held = ""
        context = list(islice(filter(is_visible, reversed(prompt_tokens)), _PROMPT_CONTEXT))
        for token in reversed(context):
            decoder.step(token)

    def push(self, ids: Iterable[int]) -> str:
        """The text that these ids add, except for an ending that could be the start of a stop string."""
        texts = []
        for token in ids:
            if self.stop_string:
                break
            if token in self._eos_token_ids:
                self.stopped = True
            elif self._is_visible(token):
                texts.append(self._apply_stops(self._decoder.step(token)))
        return "".join(texts)

    def finish(self) -> str:
        """The text that was held back."""
        if self.stop_string:
            return ""
        text = self._apply_stops(self._decoder.flush()) + self._held
        self._held = ""
        return text

    def _apply_stops(self, new: str) -> str:
        if not self._stops:
            return new
        text = self._held + new
        # The match that ends first wins, so the outcome does not depend on where tokens divide the text.
        matches = [(at + len(stop), at, stop) for stop in self._stops if (at := text.find(stop)) >= 0]
        if matches:
            _, cut, self.stop_string = min(matches)
            self.stopped, self._held = True, ""
        else:
            cut = min(_start_of_partial_match(text, stop) for stop in self._stops)
            self._held = text[cut:]
        return text[:cut]


def _start_of_partial_match(text: str, stop: str) -> int:
    at = text.find(stop[0], max(0, len(text) - len(stop)))
    while at >= 0 and not stop.startswith(text[at:]):
        at = text.find(stop[0], at + 1)
    return at if at >= 0 else len(text)
