"""For formats in which a client's text stays text even where it spells a special token.

A renderer passes each such text through `escape`, builds its prompt as one string, and hands that to `parts`.
The marks in between are lone surrogates, which no valid text has.
"""

import re
from collections.abc import Container, Iterator

from gateway.tokenization.chat.request import LiteralText, Part
from gateway.tokenization.huggingface import HuggingFaceVocabulary

BREAK = "\udc00"
"""The texts on either side of it are encoded separately."""
_ESCAPE = "\udc01"


class Escaper:
    def __init__(self, vocabulary: HuggingFaceVocabulary) -> None:
        self._tokens = vocabulary.added_texts
        # Nearly all have the form <...>. Trying a thousand alternatives at every < would be slow.
        bracketed = f"<[^<>]{{1,{max(map(len, self._tokens), default=1)}}}>"
        others = [re.escape(token) for token in self._tokens if not re.fullmatch(bracketed, token)]
        self._candidates = re.compile(
            "|".join([f"<(?=({bracketed[1:]}))", *sorted(others, key=len, reverse=True)])
        )
        self._starts = {token[0] for token in self._tokens}
        vocabulary.encode_literally("")  # The first call may take a second.

    def escape(self, text: str, but: Container[str] = ()) -> str:
        if not any(start in text for start in self._starts):
            return text
        cuts = [start + 1 for start, token in self._find(text) if token not in but]
        return _ESCAPE.join(text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True))

    def parts(self, prompt: str) -> list[Part]:
        """Only the stretches that hold an escaped token are set apart."""
        parts: list[Part] = []
        for text in prompt.split(BREAK):
            parts += self._with_literals(text) if _ESCAPE in text else [text]
        return parts

    def _with_literals(self, text: str) -> Iterator[str]:
        done = previous_end = 0
        for start, token in [*self._find(text), (len(text), "")]:
            if _ESCAPE in (between := text[previous_end:start]):
                yield from (text[done:previous_end], LiteralText(between.replace(_ESCAPE, "")))
                done = start
            previous_end = start + len(token)
        yield text[done:]

    def _find(self, text: str) -> Iterator[tuple[int, str]]:
        for found in self._candidates.finditer(text):
            if (token := found[0] + (found[1] or "")) in self._tokens:
                yield found.start(), token
