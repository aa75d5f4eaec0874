"""A local tokenizer: a vocabulary and a chat renderer. It is synchronous, and any thread may call it."""

from collections import Counter
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

from gateway.core.errors import invalid_request, unsupported
from gateway.core.tokens import ChatQuery, Encoded, PromptQuery, Query, Segment, Tokenized
from gateway.tokenization import segments, slices
from gateway.tokenization.chat.request import Prompt, Renderer, check_chat, require_generation_prompt_off
from gateway.tokenization.estimate import MEDIA_TOKENS, transcript
from gateway.tokenization.ids import not_in_vocabulary
from gateway.tokenization.offsets import Offsets
from gateway.tokenization.stream import StreamDetokenizer
from gateway.tokenization.styles import VLLM, RenderStyle
from gateway.tokenization.vocabulary import IdArray, Vocabulary

MAX_IDS = 2**24
"""The most ids that are returned for one input. Counting has no such limit."""
_IDS_PER_STEP = 2**16
"""Long lists are worked on in batches, because one call on a whole list holds the GIL throughout."""


class TextTokenizer:
    def __init__(self, vocabulary: Vocabulary, renderer: Renderer | None = None) -> None:
        self.vocabulary = vocabulary
        self.renderer = renderer
        self.eos_token_ids = vocabulary.eos_token_ids
        self._segments = segments.SegmentCache()

    def tokenize(self, query: Query, style: RenderStyle = VLLM) -> Tokenized:
        """The tokens that an engine would see. They are labelled `estimate` if that is not certain."""
        return self._tokenize(query, style, with_ids=True)

    def count(self, query: Query, style: RenderStyle = VLLM) -> Tokenized:
        """Like `tokenize`, with `segments` in place of the ids."""
        return self._tokenize(query, style, with_ids=False)

    def render(self, query: ChatQuery, style: RenderStyle = VLLM) -> str:
        """The text that `tokenize` encodes for a chat."""
        return "".join(self._render(query, style).parts)

    def offsets(self, text: str, add_special_tokens: bool, style: RenderStyle = VLLM) -> Offsets:
        tokens = self._ids(self._encode([text], style, with_ids=True)[0])
        affixes = self.vocabulary.affixes(style) if add_special_tokens else ([], [])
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

    def _tokenize(self, query: Query, style: RenderStyle, with_ids: bool) -> Tokenized:
        if isinstance(query, PromptQuery):
            prompt, special = Prompt([query.prompt]), True
        else:
            prompt, special = self._render(query, style), style.chat_special_tokens
        if query.add_special_tokens is not None:
            special = query.add_special_tokens
        with_ids = with_ids and not prompt.media  # Only an engine knows the ids of media.
        reused = None
        if isinstance(query, ChatQuery) and not with_ids:
            reused = self._encode_reusing(prompt.parts, style, query)
        if reused:
            encoded, exact = [segment.encoded for segment in reused], True
        else:
            encoded, exact = self._encode(prompt.parts, style, with_ids)
        before, after = self.vocabulary.affixes(style) if special else ([], [])
        count = len(before) + sum(map(len, encoded)) + len(after) + prompt.media * MEDIA_TOKENS
        exact = exact and prompt.exact and not prompt.media and self.vocabulary.is_exact
        result = Tokenized(count=count, origin="local" if exact else "estimate")
        if with_ids:
            result.tokens = ids = self._ids(encoded)
            ids[:0] = before
            ids += after
            if query.return_token_strs:
                result.token_strs = list(map(cache(self.vocabulary.token_str), ids))
        else:
            result.segments = [*_affix(before), *(reused or map(Segment, encoded)), *_affix(after)]
        return result

    def _render(self, query: ChatQuery, style: RenderStyle) -> Prompt:
        check_chat(query)
        if self.renderer is not None:
            return self.renderer.render(query, style)
        require_generation_prompt_off(query)
        if query.chat_template_kwargs and not query.extra.get("chat_template"):
            message = "chat_template_kwargs needs a chat template, and this tokenizer has none."
            raise unsupported(message, "chat_template_kwargs")
        text, media = transcript(query)
        return Prompt([text], exact=False, media=media)

    def _encode(self, texts: list[str], style: RenderStyle, with_ids: bool) -> tuple[list[Encoded], bool]:
        """The texts' tokens in slices, and whether they are exact. Ids must be, so `with_ids` may raise."""
        encode, limit = self.vocabulary.encode, self.vocabulary.max_unbroken
        if len(texts) == 1 and len(texts[0]) <= limit:
            return [encode(texts[0], style)], True
        encoded, exact = [], True
        for text in texts:
            for piece, is_safe in slices.cut(partial(encode, style=style), text, limit):
                if with_ids and not is_safe:
                    raise invalid_request(
                        f"The text runs for about {limit:,} characters with no break between words. "
                        "That is the limit for token ids; a longer run can only be estimated."
                    )
                exact &= is_safe
                encoded.append(encode(piece, style))
        return encoded, exact

    def _encode_reusing(self, texts: list[str], style: RenderStyle, query: ChatQuery) -> list[Segment] | None:
        """None if the prompt is too short to gain from the cache, or too long for it."""
        boundary, limit = self.vocabulary.boundary, self.vocabulary.max_unbroken
        if boundary is None or len(texts) > 1 or not segments.MIN_CHARACTERS < len(texts[0]) <= limit:
            return None
        *earlier, last = segments.split(texts[0], boundary)
        encode = partial(self.vocabulary.encode, style=style)
        # A salt is there so that no client can tell from timing what another has sent.
        scope = (style.engine, str(query.extra.get("cache_salt")))
        return [*(self._segments.encode(text, encode, scope) for text in earlier), Segment(encode(last))]

    def _ids(self, encoded: list[Encoded]) -> list[int]:
        if len(encoded) == 1:
            return encoded[0].ids
        if (count := sum(map(len, encoded))) > MAX_IDS:
            raise invalid_request(f"The text has {count:,} tokens. At most {MAX_IDS:,} ids can be returned.")
        # Equal ids share one object, so that each takes 8 bytes and not 40.
        ids: list[int] = []
        shared: dict[int, int] = {}
        for part in (each.ids for each in encoded):
            ids += map(shared.setdefault, part, part)
        return ids


def _affix(ids: list[int]) -> list[Segment]:
    return [Segment(IdArray("I", ids))] if ids else []
