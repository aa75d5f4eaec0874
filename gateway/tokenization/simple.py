"""Vocabularies that need no model files: `characters` and `tiktoken:ENCODING`."""

import sys
from typing import Any

from gateway.core.errors import SetupError
from gateway.core.extras import require_extra
from gateway.core.tokens import Encoded
from gateway.tokenization.vocabulary import IdArray, Vocabulary, check_unicode


class CharacterVocabulary(Vocabulary):
    """One token for each code point, with that code point as its id."""

    is_exact = False

    def encode(self, text: str) -> Encoded:
        return IdArray("I", check_unicode(text).encode("utf-32")[4:])  # The first 4 bytes are the BOM.

    def has(self, token: int) -> bool:
        return 0 <= token <= sys.maxunicode and not 0xD800 <= token <= 0xDFFF

    def piece(self, token: int) -> bytes:
        return chr(token).encode()

    def info(self) -> dict[str, Any]:
        return {"tokenizer_class": "characters", "eos_token": None}


class TiktokenVocabulary(Vocabulary):
    """One of OpenAI's encodings. Text that spells a special token stays text."""

    max_unbroken = 2**18  # Its regex engine runs out of stack on a word of a million characters.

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
        self.special_ids = frozenset(special.values())
        self._eos_token = "<|endoftext|>" if "<|endoftext|>" in special else None
        self.eos_token_ids = frozenset([special[self._eos_token]] if self._eos_token else [])

    def info(self) -> dict[str, Any]:
        return {
            "tokenizer_class": "tiktoken",
            "name_or_path": self._encoding.name,
            "eos_token": self._eos_token,
            "vocab_size": self._encoding.n_vocab,
        }

    def encode(self, text: str) -> Encoded:
        # tiktoken would silently replace a lone surrogate.
        return IdArray("I", self._encoding.encode_ordinary(check_unicode(text)))

    def has(self, token: int) -> bool:
        try:
            self.piece(token)
        except (KeyError, OverflowError):
            return False
        return True

    def piece(self, token: int) -> bytes:
        return self._encoding.decode_single_token_bytes(token)
