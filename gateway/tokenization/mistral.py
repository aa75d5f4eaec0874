"""Mistral's own vocabularies, through mistral-common. Text that spells a special token stays text."""

from pathlib import Path
from typing import Any

from mistral_common.protocol.instruct.validator import ValidationMode
from mistral_common.tokens.tokenizers.base import SpecialTokenPolicy
from mistral_common.tokens.tokenizers.mistral import MistralTokenizer
from mistral_common.tokens.tokenizers.tekken import Tekkenizer

from gateway.core.tokens import Encoded
from gateway.tokenization.offsets import Offsets, character_spans
from gateway.tokenization.stream import ByteDecoder, ContextDecoder, TokenDecoder
from gateway.tokenization.vocabulary import IdArray, Vocabulary, check_unicode


class MistralVocabulary(Vocabulary):
    takes_templates = True
    max_unbroken = 2**18  # tiktoken's regex engine runs out of stack on a word of a million characters.
    relative_cost = 20

    def __init__(self, name: str, file: Path) -> None:
        self.library: Any = MistralTokenizer.from_file(file, mode=ValidationMode.test)
        self._name = name
        self._text = text = self.library.instruct_tokenizer.tokenizer
        self.special_ids = frozenset(text.special_ids)
        self.eos_token_ids = frozenset([text.eos_id])
        self._special = {text.id_to_piece(token): token for token in self.special_ids}
        self._byte_tokens: dict[int, int] = {}
        if not isinstance(text, Tekkenizer):
            first = text.vocab().index("<0x00>")
            self._byte_tokens = {first + byte: byte for byte in range(256)}

    def encode(self, text: str) -> Encoded:
        return IdArray("I", self._text.encode(check_unicode(text), bos=False, eos=False))

    def affixes(self) -> tuple[list[int], list[int]]:
        return [self._text.bos_id], []

    def special_id(self, text: str) -> int | None:
        return self._special.get(text)

    def has(self, token: int) -> bool:
        return bool(0 <= token < self._text.n_words)

    def piece(self, token: int) -> bytes:
        if isinstance(self._text, Tekkenizer):
            return self._text.id_to_byte_piece(token, SpecialTokenPolicy.KEEP)
        if token in self._byte_tokens:
            return bytes([self._byte_tokens[token]])
        return self.token_str(token).replace("▁", " ").encode()

    def token_str(self, token: int) -> str:
        return str(self._text.id_to_piece(token))

    def decode(self, tokens: list[int], skip_special_tokens: bool = False) -> str:
        text = super().decode(tokens, skip_special_tokens)
        return text.removeprefix(" ") if self._byte_tokens else text

    def token_decoder(self) -> TokenDecoder:
        if self._byte_tokens:
            return ContextDecoder(self.decode, self._byte_tokens)
        return ByteDecoder(self.piece)

    def offsets(self, text: str, tokens: list[int], affixes: tuple[list[int], list[int]]) -> Offsets:
        pieces = list(map(self.piece, tokens))
        if self._byte_tokens and pieces:
            pieces[0] = pieces[0].removeprefix(b" ")  # SentencePiece puts a space before every text.
        return Offsets(affixes[0] + tokens, character_spans([b""] * len(affixes[0]) + pieces))

    def info(self) -> dict[str, Any]:
        return {
            "tokenizer_class": "MistralCommonBackend",
            "name_or_path": self._name,
            "bos_token": self.token_str(self._text.bos_id),
            "eos_token": self.token_str(self._text.eos_id),
            "vocab_size": self._text.n_words,
        }
