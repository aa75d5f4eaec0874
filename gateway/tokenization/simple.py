"""Tokenizers without a chat template: `characters` and `tiktoken:ENCODING`."""

import sys
from typing import Any

from gateway.core.errors import SetupError
from gateway.core.extras import require_extra
from gateway.tokenization.base import Encoded, IdList, TextTokenizer, utf8
from gateway.tokenization.offsets import Offsets, character_spans
from gateway.tokenization.styles import VLLM, RenderStyle


class _CodePoints:
    def __init__(self, text: str) -> None:
        self._text = text

    def __len__(self) -> int:
        return len(self._text)

    @property
    def ids(self) -> list[int]:
        return [ord(character) for character in self._text]


class CharacterTokenizer(TextTokenizer):
    """One token for each code point, with that code point as its id."""

    _best_origin = "estimate"

    def offsets(self, text: str, add_special_tokens: bool, style: RenderStyle = VLLM) -> Offsets:
        return Offsets(self._encode(text, False, style).ids, ((at, at + 1) for at in range(len(text))))

    def info(self) -> dict[str, Any]:
        return {"tokenizer_class": "characters", "eos_token": None, "chat_template": None}

    def _encode(self, text: str, add_special_tokens: bool, style: RenderStyle) -> Encoded:
        if not text.isascii():
            utf8(text)
        return _CodePoints(text)

    def _has(self, token: int) -> bool:
        return 0 <= token <= sys.maxunicode and not 0xD800 <= token <= 0xDFFF

    def _piece(self, token: int) -> bytes:
        return chr(token).encode()


class TiktokenTokenizer(TextTokenizer):
    """One of OpenAI's encodings. Text that spells a special token stays text."""

    def __init__(self, name: str) -> None:
        require_extra("tiktoken", "tiktoken")
        import tiktoken

        if name not in (known := tiktoken.list_encoding_names()):
            raise SetupError(f"tiktoken has no encoding {name!r}. It has: {', '.join(known)}.")
        try:
            self._encoding = encoding = tiktoken.get_encoding(name)
        except (OSError, ValueError) as error:
            raise SetupError(
                f"The tiktoken encoding {name!r} could not be downloaded ({type(error).__name__}). "
                "Without a network, set TIKTOKEN_CACHE_DIR to a cache that holds it."
            ) from error
        special = {text: encoding.encode_single_token(text) for text in encoding.special_tokens_set}
        self._special = frozenset(special.values())
        self._eos_token = "<|endoftext|>" if "<|endoftext|>" in special else None
        self.eos_token_ids = frozenset([special[self._eos_token]] if self._eos_token else [])

    def offsets(self, text: str, add_special_tokens: bool, style: RenderStyle = VLLM) -> Offsets:
        tokens = self._encode(text, False, style).ids
        return Offsets(tokens, character_spans(map(self._piece, tokens)))

    def info(self) -> dict[str, Any]:
        return {
            "tokenizer_class": "tiktoken",
            "name_or_path": self._encoding.name,
            "eos_token": self._eos_token,
            "vocab_size": self._encoding.n_vocab,
            "chat_template": None,
        }

    def _encode(self, text: str, add_special_tokens: bool, style: RenderStyle) -> Encoded:
        if not text.isascii():
            utf8(text)  # tiktoken would replace a lone surrogate without a word.
        return IdList(self._encoding.encode_ordinary(text))

    def _has(self, token: int) -> bool:
        try:
            self._piece(token)
        except (KeyError, OverflowError):
            return False
        return True

    def _piece(self, token: int) -> bytes:
        return self._encoding.decode_single_token_bytes(token)

    def _special_ids(self) -> frozenset[int]:
        return self._special
