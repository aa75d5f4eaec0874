"""A local tokenizer: a vocabulary and a chat renderer, for one engine. Any thread may call it."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any

from gateway.core.errors import invalid_request
from gateway.core.tokens import ChatQuery, PromptQuery, Query, Segment, Tokenized
from gateway.tokenization import segments, slices
from gateway.tokenization.chat.rendering import render_chat
from gateway.tokenization.chat.request import LiteralText, Part, RenderedChat, Renderer
from gateway.tokenization.estimate import estimate_media
from gateway.tokenization.ids import not_in_vocabulary
from gateway.tokenization.offsets import Offsets
from gateway.tokenization.stream import StreamDetokenizer
from gateway.tokenization.styles import VLLM, RenderStyle
from gateway.tokenization.truncation import truncate
from gateway.tokenization.vocabulary import IdArray, Vocabulary

MAX_IDS = 2**24
"""The most ids that are returned for one input. Counting has no such limit."""
_IDS_PER_STEP = 2**16
"""Long lists are worked on in batches, because one call on a whole list holds the GIL throughout."""


class TextTokenizer:
    def __init__(
        self, vocabulary: Vocabulary, renderer: Renderer | None = None, style: RenderStyle = VLLM
    ) -> None:
        self.vocabulary = vocabulary
        self.renderer = renderer
        self.style = style
        self.eos_token_ids = vocabulary.eos_token_ids
        self._segments = segments.SegmentCache()

    def tokenize(self, query: Query, model: str = "") -> Tokenized:
        """The tokens that an engine would see. They are labelled `estimate` if that is not certain.

        The model's name only improves the estimate of an image.
        """
        return self._tokenize(query, model, with_ids=True)

    def count(self, query: Query, model: str = "") -> Tokenized:
        """Like `tokenize`, with `segments` in place of the ids."""
        return self._tokenize(query, model, with_ids=False)

    def render(self, query: ChatQuery) -> str:
        """The text that `tokenize` encodes for a chat."""
        parts = render_chat(query, self.renderer, self.vocabulary, self.style.engine).parts
        return "".join(
            each if isinstance(each, str) else self.vocabulary.decode(each.encoded.ids) for each in parts
        )

    def offsets(self, text: str, add_special_tokens: bool) -> Offsets:
        tokens = self._ids(self._encode([text], with_ids=True)[0])
        affixes = self.vocabulary.affixes() if add_special_tokens else ([], [])
        return self.vocabulary.offsets(text, tokens, affixes)

    def info(self) -> dict[str, Any]:
        """The answer to `/tokenizer_info`."""
        return {**self.vocabulary.info(), "chat_template": self.renderer and self.renderer.chat_template}

    def detokenize(self, tokens: list[int], skip_special_tokens: bool = False) -> str:
        self.check_ids(tokens)
        return self.vocabulary.decode(tokens, skip_special_tokens)

    def pieces(self, tokens: list[int]) -> list[bytes]:
        """Each token's own bytes, which may begin or end inside a character."""
        piece_of = {token: self.vocabulary.piece(token) for token in self.check_ids(tokens)}
        return [piece_of[token] for token in tokens]

    def text_size(self, tokens: list[int]) -> int:
        """The size in bytes of the tokens' text, without building it."""
        return sum(len(self.vocabulary.piece(token)) * n for token, n in self.check_ids(tokens).items())

    def check_ids(self, tokens: list[int], param: str = "tokens") -> Counter[int]:
        """Refuses an id outside the vocabulary. Returns how often each id occurs."""
        counts: Counter[int] = Counter()
        for start in range(0, len(tokens), _IDS_PER_STEP):
            batch = Counter(tokens[start : start + _IDS_PER_STEP])
            for token in batch:
                if token not in counts and not self.vocabulary.has(token):
                    raise not_in_vocabulary(token, param)
            counts.update(batch)
        return counts

    def detokenize_stream(
        self, prompt_tokens: Sequence[int] = (), skip_special_tokens: bool = True, stop: Sequence[str] = ()
    ) -> StreamDetokenizer:
        """Decodes the tokens that follow `prompt_tokens` as they arrive."""
        hidden = self.eos_token_ids | (self.vocabulary.special_ids if skip_special_tokens else frozenset())
        return StreamDetokenizer(
            self.vocabulary.token_decoder(),
            is_visible=lambda token: token not in hidden and self.vocabulary.has(token),
            eos_token_ids=self.eos_token_ids,
            prompt_tokens=prompt_tokens,
            stop=stop,
        )

    def _tokenize(self, query: Query, model: str, with_ids: bool) -> Tokenized:
        if isinstance(query, PromptQuery):
            prompt, special, salt = RenderedChat([query.prompt]), True, None
        else:
            prompt = render_chat(query, self.renderer, self.vocabulary, self.style.engine)
            special, salt = self.style.chat_special_tokens, str(query.extra.get("cache_salt"))
        if prompt.takes_special_tokens is not None:
            special = prompt.takes_special_tokens
        elif query.add_special_tokens is not None:
            special = query.add_special_tokens
        with_ids = with_ids and prompt.has_ids and not prompt.left_out
        encoded, is_exact = self._encode(prompt.parts, with_ids, None if with_ids else salt)
        if special:
            before, after = self.vocabulary.affixes()
            encoded = [*_affix(before), *encoded, *_affix(after)]

        is_exact = is_exact and prompt.exact and self.vocabulary.is_exact
        result = Tokenized(count=_length(encoded), origin="local" if is_exact else "estimate")
        if with_ids:
            result.tokens = self._ids(encoded)
            if query.return_token_strs:
                result.token_strs = list(map(cache(self.vocabulary.token_str), result.tokens))
        elif prompt.left_out:
            processor = self.renderer.image_processor if self.renderer else None
            result.count += sum(estimate_media(part, model, processor) for part in prompt.left_out)
        else:
            result.segments = encoded
        if isinstance(query, ChatQuery):
            truncate(result, query, prompt.may_be_truncated and self.style.truncates)
        return result

    def _encode(
        self, parts: list[Part], with_ids: bool, salt: str | None = None
    ) -> tuple[list[Segment], bool]:
        """The parts' tokens, and whether they are exact. With `with_ids`, it raises if they would not be.

        With a `salt`, long texts share their tokens with the earlier ones that had the same salt.
        """
        encoded: list[Segment] = []
        vocabulary, is_exact = self.vocabulary, True
        boundary, limit = vocabulary.boundary, vocabulary.max_unbroken
        for part in filter(None, parts):
            encode = vocabulary.encode_literally if isinstance(part, LiteralText) else vocabulary.encode
            if isinstance(part, Segment):
                encoded.append(part)
            elif len(part) > limit:
                for piece, is_safe in slices.cut(encode, part, limit):
                    if with_ids and not is_safe:
                        raise invalid_request(
                            f"The text runs for about {limit:,} characters with no break between words. "
                            "That is the limit for token ids; a longer run can only be estimated."
                        )
                    is_exact &= is_safe
                    encoded.append(Segment(encode(piece)))
            elif len(part) > segments.MIN_CHARACTERS and boundary and salt is not None and type(part) is str:
                *earlier, last = segments.split(part, boundary)
                encoded += [self._segments.encode(text, encode, salt) for text in earlier]
                encoded.append(Segment(encode(last)))
            else:
                encoded.append(Segment(encode(part)))
        return encoded, is_exact

    def _ids(self, encoded: list[Segment]) -> list[int]:
        if len(encoded) == 1:
            return encoded[0].encoded.ids
        if (count := _length(encoded)) > MAX_IDS:
            raise invalid_request(f"The text has {count:,} tokens. At most {MAX_IDS:,} ids can be returned.")
        # Equal ids share one object, so that each takes 8 bytes and not 40.
        ids: list[int] = []
        shared: dict[int, int] = {}
        for part in (each.encoded.ids for each in encoded):
            ids += map(shared.setdefault, part, part)
        return ids


def _length(encoded: list[Segment]) -> int:
    return sum(len(segment.encoded) for segment in encoded)


def _affix(ids: list[int]) -> list[Segment]:
    return [Segment(IdArray("I", ids))] if ids else []
