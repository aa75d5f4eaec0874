"""What every local tokenizer offers. All of it is synchronous and safe to call from any thread."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from typing import Any, Protocol

from msgspec import Struct

from gateway.core.errors import GatewayError, invalid_request, unsupported
from gateway.core.tokens import ChatQuery, Origin, PromptQuery, Query, Tokenized
from gateway.tokenization.chat.request import Prompt, check_chat, require_generation_prompt_off
from gateway.tokenization.estimate import MEDIA_TOKENS, transcript
from gateway.tokenization.ids import not_in_vocabulary
from gateway.tokenization.offsets import Offsets
from gateway.tokenization.stream import ByteDecoder, StreamDetokenizer, TokenDecoder
from gateway.tokenization.styles import VLLM, RenderStyle

_IDS_PER_STEP = 2**16
"""Long lists are worked on in batches, because one call on a whole list holds the GIL throughout."""


class Encoded(Protocol):
    """Token ids that can be counted without making a Python object of each."""

    def __len__(self) -> int: ...

    @property
    def ids(self) -> list[int]: ...


class IdList(Struct):
    ids: list[int]

    def __len__(self) -> int:
        return len(self.ids)


class TextTokenizer(ABC):
    eos_token_ids: frozenset[int] = frozenset()
    takes_templates = False
    _best_origin: Origin = "local"

    def tokenize(self, query: Query, style: RenderStyle = VLLM) -> Tokenized:
        """The tokens that an engine would see, or ones labelled `estimate` where that is not certain."""
        encoded, result = self._measure(query, style)
        if result.count == len(encoded):  # Otherwise the count includes media, which have no ids here.
            result.tokens = encoded.ids
            if query.return_token_strs:
                result.token_strs = self._token_strs(result.tokens)
        return result

    def count(self, query: Query, style: RenderStyle = VLLM) -> Tokenized:
        """As `tokenize`, without the ids."""
        return self._measure(query, style)[1]

    def render(self, query: ChatQuery, style: RenderStyle = VLLM) -> str:
        """The text that `tokenize` encodes for a chat."""
        check_chat(query)
        prompt = self._render(query, style)
        return prompt.text + prompt.prefill

    def detokenize(self, tokens: list[int], skip_special_tokens: bool = False) -> str:
        self.check_ids(tokens)
        return self._decode(tokens, skip_special_tokens)

    def pieces(self, tokens: list[int]) -> list[bytes]:
        """Each token's own bytes, which may begin or end inside a character."""
        piece_of = {token: self._piece(token) for token in self.check_ids(tokens)}
        return [piece_of[token] for token in tokens]

    def text_size(self, tokens: list[int]) -> int:
        """The bytes of all the tokens' pieces, which is the size of their text, without building it."""
        return sum(len(self._piece(token)) * times for token, times in self.check_ids(tokens).items())

    def check_ids(self, tokens: list[int], param: str = "tokens") -> Counter[int]:
        """Refuses an id outside the vocabulary. Returns how often each id occurs."""
        counts: Counter[int] = Counter()
        for start in range(0, len(tokens), _IDS_PER_STEP):
            batch = Counter(tokens[start : start + _IDS_PER_STEP])
            for token in batch:
                if token not in counts and not self._has(token):
                    raise not_in_vocabulary(token, param)
            counts.update(batch)
        return counts

    def detokenize_stream(
        self, prompt_tokens: Sequence[int] = (), skip_special_tokens: bool = True, stop: Sequence[str] = ()
    ) -> StreamDetokenizer:
        """Decode the tokens that follow `prompt_tokens` as they arrive."""
        hidden = self.eos_token_ids | (self._special_ids() if skip_special_tokens else frozenset())
        return StreamDetokenizer(
            self._token_decoder(),
            is_visible=lambda token: token not in hidden and self._has(token),
            eos_token_ids=self.eos_token_ids,
            prompt_tokens=prompt_tokens,
            stop=stop,
        )

    @abstractmethod
    def offsets(self, text: str, add_special_tokens: bool, style: RenderStyle = VLLM) -> Offsets: ...

    @abstractmethod
    def info(self) -> dict[str, Any]:
        """The answer to `/tokenizer_info`."""

    @abstractmethod
    def _encode(self, text: str, add_special_tokens: bool, style: RenderStyle) -> Encoded:
        """Raises `not_unicode()` for a lone surrogate."""

    @abstractmethod
    def _has(self, token: int) -> bool: ...

    @abstractmethod
    def _piece(self, token: int) -> bytes: ...

    def _special_ids(self) -> frozenset[int]:
        return frozenset()

    def _token_strs(self, tokens: list[int]) -> list[str]:
        return [self._piece(token).decode(errors="replace") for token in tokens]

    def _token_decoder(self) -> TokenDecoder:
        return ByteDecoder(self._piece)

    def _decode(self, tokens: list[int], skip_special_tokens: bool) -> str:
        hidden = self._special_ids() if skip_special_tokens else frozenset()
        pieces = (self._piece(token) for token in tokens if token not in hidden)
        return b"".join(pieces).decode(errors="replace")

    def _render(self, query: ChatQuery, style: RenderStyle) -> Prompt:
        """Without a template, all that can be counted is a plain transcript."""
        require_generation_prompt_off(query)
        if query.chat_template_kwargs and not query.extra.get("chat_template"):
            message = "chat_template_kwargs needs a chat template, and this tokenizer has none."
            raise unsupported(message, "chat_template_kwargs")
        text, media = transcript(query)
        return Prompt(text, exact=False, media=media)

    def _measure(self, query: Query, style: RenderStyle) -> tuple[Encoded, Tokenized]:
        special = query.add_special_tokens
        if isinstance(query, PromptQuery):
            encoded = self._encode(query.prompt, special is not False, style)
            return encoded, Tokenized(count=len(encoded), origin=self._best_origin)
        check_chat(query)
        prompt = self._render(query, style)
        encoded = self._encode(prompt.text, style.chat_special_tokens if special is None else special, style)
        if prompt.prefill:
            encoded = IdList(encoded.ids + self._encode(prompt.prefill, False, style).ids)
        exact = prompt.exact and not prompt.media and not query.extra.get("chat_template")
        count = len(encoded) + prompt.media * MEDIA_TOKENS
        return encoded, Tokenized(count=count, origin=self._best_origin if exact else "estimate")


def not_unicode() -> GatewayError:
    return invalid_request("The text is not valid Unicode: it has a lone surrogate.")


def utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise not_unicode() from None
