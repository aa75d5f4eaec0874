"""A vocabulary in the `tokenizers` library, from a tokenizer.json or a GGUF file."""

import json
import re
from functools import cache, cached_property
from itertools import chain, repeat
from pathlib import Path
from typing import Any, Self

import msgspec
import tokenizers
from tokenizers import AddedToken, CompiledTokenizer, Tokenizer

from gateway.core.errors import invalid_request, unsupported
from gateway.core.tokens import Encoded
from gateway.tokenization.files import Settings, read_settings
from gateway.tokenization.gguf.conversion import add_end_of_sequence, convert
from gateway.tokenization.gguf.metadata import read_metadata
from gateway.tokenization.offsets import AddedText, Offsets, align, trim
from gateway.tokenization.stream import ByteDecoder, ContextDecoder, TokenDecoder
from gateway.tokenization.styles import Engine
from gateway.tokenization.tokenizer_class import apply_class, effective_class, forces_bos
from gateway.tokenization.vocabulary import Vocabulary, not_unicode

# A pool of threads would spend more CPU on the same text, and would not survive a fork.
tokenizers.set_max_threads(1)

_TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
_MAX_BOUNDARIES = 256
"""Some vocabularies reserve thousands of special tokens. Those of the chat format come first."""
_GENERIC_CLASSES = ("PreTrainedTokenizer", "TokenizersBackend")
_USUAL_EOS_TOKENS = ("<|im_end|>", "<|eot_id|>", "<eos>", "</s>", "<|endoftext|>")
"""Chat models' tokens come first, because their vocabularies also have the base model's."""

# Byte-level vocabularies write a printable byte as itself, and the others from U+0100 upwards.
_PRINTABLE = [byte for byte in range(256) if chr(byte).isprintable() and byte != ord(" ")]
_BYTE_OF_LETTER = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(256 + n): byte for n, byte in enumerate(byte for byte in range(256) if byte not in _PRINTABLE)
}


class _SavedParts(msgspec.Struct):
    """What the library does not keep from tokenizer.json."""

    pre_tokenizer: dict[str, Any] | None = None
    post_processor: dict[str, Any] | None = None


class HuggingFaceVocabulary(Vocabulary):
    takes_templates = True

    @classmethod
    def from_file(cls, name: str, file: Path, engine: Engine) -> Self:
        """A tokenizer.json with the files beside it, as this engine loads them."""
        settings, spec = read_settings(file.parent), Tokenizer.from_file(file)
        saved = msgspec.json.decode(file.read_bytes(), type=_SavedParts)
        if chosen := effective_class(name, settings, (saved.pre_tokenizer or {}).get("type"), engine):
            is_byte_level = "ByteFallback" not in _component_types(spec.decoder)
            apply_class(spec, chosen, settings.tokenizer, is_byte_level)
        if engine == "llamacpp":
            if _component_types(spec.normalizer) == ["NFC"]:
                spec.normalizer = None
            add_end_of_sequence(spec)
        vocabulary = cls(name, file, spec, settings)
        bos = vocabulary.special_id(vocabulary.named_tokens.get("bos_token", ""))
        if forces_bos(settings, engine) and bos is not None:
            vocabulary._affixes = [bos], []
        steps = (saved.post_processor or {}).get("processors", [saved.post_processor or {}])
        vocabulary._trimmer = next((step for step in steps if step.get("trim_offsets")), None)
        return vocabulary

    @classmethod
    def from_gguf(cls, name: str, file: Path) -> Self:
        return cls(name, file, *convert(read_metadata(file)))

    def __init__(self, name: str, file: Path, spec: Tokenizer, settings: Settings) -> None:
        self.name = name
        self.settings = settings
        self._file = file
        spec.truncation = spec.padding = None
        self._compiled = spec.compile()
        self._affixes = _affixes(spec)
        self._trimmer: dict[str, Any] | None = None
        self.named_tokens = _named_tokens(settings, self._compiled)
        """`bos_token`, `eos_token` and so on, as templates see them."""
        self.guessed: set[str] = set()
        """The named tokens that are unknown or guessed, because tokenizer.json has no settings beside it."""
        if not settings.tokenizer:
            self._infer_named_tokens()
        if _add_configured_tokens(spec, self._compiled, settings, self.named_tokens):
            self._compiled = spec.compile()

        self._added = self._compiled.added_tokens
        self.added_texts = {added.content: token for token, added in self._added.items()}
        self.special_ids = frozenset(token for token, added in self._added.items() if added.special)
        self.boundary = _boundary(list(self._added.values()))
        self.eos_token_ids = self._find_eos_ids()
        self.adds_bos = self._compiled.token_to_id(self.named_tokens.get("bos_token", "")) in self._affixes[0]

        if {"NFKC", "NFKD", "Precompiled"} & set(_component_types(spec.normalizer)):
            self.max_unbroken //= 16  # These normalizers turn one character into as many as 18.

        decoder_types = _component_types(spec.decoder)
        space = self._compiled.token_to_id("Ġ")  # The library decodes bytes even if no decoder was saved.
        decodes_bytes = space is not None and self.decode([space]) == " "
        self._is_byte_level = decodes_bytes or "ByteLevel" in decoder_types
        self._byte_tokens = self._find_byte_tokens() if "ByteFallback" in decoder_types else {}

    def encode(self, text: str) -> Encoded:
        return _encode(self._compiled, text, False)

    def encode_literally(self, text: str) -> Encoded:
        return _encode(self._without_plain_added_tokens, text, True)

    def special_id(self, text: str) -> int | None:
        return self.added_texts.get(text)

    def decode(self, tokens: list[int], skip_special_tokens: bool = False) -> str:
        return self._compiled.decode(tokens, skip_special_tokens)

    def affixes(self) -> tuple[list[int], list[int]]:
        return self._affixes

    def token_str(self, token: int) -> str:
        return self._compiled.decode_tokens([token])[0]

    def has(self, token: int) -> bool:
        return 0 <= token < 2**32 and self._compiled.id_to_token(token) is not None

    def piece(self, token: int) -> bytes:
        if added := self._added.get(token):
            return (self.decode([token]) if self._is_byte_level else added.content).encode()
        if token in self._byte_tokens:
            return bytes([self._byte_tokens[token]])
        if not self._is_byte_level:
            # A decoder drops the space before its first word, so decode the token twice and take the second.
            return self.decode([token, token])[len(self.decode([token])) :].encode()
        entry = self._compiled.id_to_token(token) or ""
        try:
            return bytes([_BYTE_OF_LETTER[letter] for letter in entry])
        except KeyError:
            return entry.encode()

    def token_decoder(self) -> TokenDecoder:
        if self._is_byte_level:
            return ByteDecoder(self.piece)
        return ContextDecoder(self.decode, self._byte_tokens)

    def offsets(self, text: str, tokens: list[int], affixes: tuple[list[int], list[int]]) -> Offsets:
        if not self._is_byte_level and not self._byte_tokens:
            raise unsupported("Offsets can be derived only for byte-level and byte-fallback tokenizers.")
        texts = list(map(cache(self._text_of), tokens))
        spans = align(self._unmark_spaces(text), texts)
        if self._trimmer:
            spans = trim(text, texts, spans, self._trimmer.get("add_prefix_space", True))
        before, after = affixes
        return Offsets(before + tokens + after, chain([(0, 0)] * len(before), spans, [(0, 0)] * len(after)))

    def info(self) -> dict[str, Any]:
        info = {
            name: [_token_text(item) for item in value] if isinstance(value, list) else _token_text(value)
            for name, value in self.settings.tokenizer.items()
            if not name.endswith("_file")
        }
        if additional := info.pop("additional_special_tokens", None):
            info["extra_special_tokens"] = info.get("extra_special_tokens") or additional
        info.setdefault("tokenizer_class", "TokenizersBackend")
        info.setdefault("vocab_size", self._compiled.get_vocab_size())
        added = {str(token): added.content for token, added in self._added.items()}
        return {**info, **self.named_tokens, "added_tokens_decoder": added, "name_or_path": self.name}

    @cached_property
    def _without_plain_added_tokens(self) -> CompiledTokenizer:
        """The library can encode special tokens as text, but not other added ones, such as `<think>`."""
        if len(self.special_ids) == len(self._added):
            return self._compiled
        saved = msgspec.json.decode(self._file.read_bytes(), type=dict[str, msgspec.Raw])
        spec = Tokenizer.from_str(msgspec.json.encode({**saved, "added_tokens": []}).decode())
        spec.truncation = spec.padding = None
        return spec.compile()

    def _text_of(self, token: int) -> bytes | AddedText:
        if added := self._added.get(token):
            return AddedText(self._unmark_spaces(added.content), added.lstrip, added.rstrip)
        return self.piece(token)

    def _unmark_spaces(self, text: str) -> str:
        """A SentencePiece vocabulary writes a space as ▁, so it cannot tell the two apart."""
        return text if self._is_byte_level else text.replace("▁", " ")

    def _infer_named_tokens(self) -> None:
        added_tokens = self._compiled.added_tokens
        special = {token: added.content for token, added in added_tokens.items() if added.special}
        if bos := next((special[token] for token in self._affixes[0] if token in special), None):
            self.named_tokens.setdefault("bos_token", bos)
        self.guessed = {"bos_token", "eos_token", "pad_token", "unk_token"} - self.named_tokens.keys()
        if eos := next((text for text in _USUAL_EOS_TOKENS if text in special.values()), None):
            self.named_tokens.setdefault("eos_token", eos)

    def _find_byte_tokens(self) -> dict[int, int]:
        tokens = ((self._compiled.token_to_id(f"<0x{byte:02X}>"), byte) for byte in range(256))
        return {token: byte for token, byte in tokens if token is not None}

    def _find_eos_ids(self) -> frozenset[int]:
        named = self._compiled.token_to_id(self.named_tokens.get("eos_token", ""))
        configured = (self.settings.generation or self.settings.model).get("eos_token_id")
        candidates = [named, *(configured if isinstance(configured, list) else [configured])]
        return frozenset(token for token in candidates if isinstance(token, int))


def _encode(compiled: CompiledTokenizer, text: str, is_literal: bool) -> Encoded:
    try:
        return compiled.encode(text, add_special_tokens=False, encode_special_tokens=is_literal)
    except TypeError:  # How the library reports a string that it cannot convert to UTF-8.
        raise not_unicode() from None
    except ValueError as error:  # Such as an unknown word, in a vocabulary with no token for those.
        raise invalid_request(f"The tokenizer cannot encode this text: {error}") from None


def _token_text(token: Any) -> Any:
    """Configuration files give a token either as its text or as an object with flags."""
    return token.get("content", token) if isinstance(token, dict) else token


def _boundary(added: list[AddedToken]) -> re.Pattern[str] | None:
    """Matches the special tokens that are split off wherever they occur, whatever text comes before."""
    texts = [token.content for token in added if token.special and not token.normalized]
    texts = [text for text in texts if re.match(r"[^\w\s]", text)][:_MAX_BOUNDARIES]
    # Another token must not be able to cover the first character, nor to match there and look backwards.
    starts = {text[0] for text in texts}
    rivals = {token.content for token in added if token.lstrip or token.single_word}
    rivals |= {
        token.content[at:]
        for token in added
        for at, letter in enumerate(token.content)
        if at and letter in starts
    }
    texts = [text for text in texts if not any(map(_one_begins_the_other, repeat(text), rivals))]
    return re.compile("|".join(map(re.escape, texts))) if texts else None


def _one_begins_the_other(one: str, other: str) -> bool:
    return one.startswith(other) or other.startswith(one)


def _named_tokens(settings: Settings, compiled: CompiledTokenizer) -> dict[str, str]:
    config = settings.tokenizer
    extra = config.get("extra_special_tokens")
    named = {name: value for name, value in config.items() if name.endswith("_token")}
    named |= extra if isinstance(extra, dict) else {}
    if settings.tokenizer_class not in _GENERIC_CLASSES:
        # A specific class has defaults for these, which the model's configuration repeats as ids.
        for name in ("bos_token", "eos_token"):
            token = settings.model.get(f"{name}_id")
            if isinstance(token, int) and token >= 0:
                named.setdefault(name, compiled.id_to_token(token))
    return {name: text for name, value in named.items() if isinstance(text := _token_text(value), str)}


def _add_configured_tokens(
    spec: Tokenizer, compiled: CompiledTokenizer, settings: Settings, named: dict[str, str]
) -> bool:
    """Add the tokens that only tokenizer_config.json knows, and say whether there were any."""
    config = settings.tokenizer
    known = set(compiled.added_tokens.values())
    listed = sorted(config.get("added_tokens_decoder", {}).items(), key=lambda entry: int(entry[0]))
    tokens = [
        AddedToken(entry["content"], **{flag: entry[flag] for flag in _TOKEN_FLAGS if flag in entry})
        for _, entry in listed
    ]
    extra = config.get("extra_special_tokens") or config.get("additional_special_tokens")
    special = [*named.values(), *(map(_token_text, extra) if isinstance(extra, list) else ())]
    texts = {token.content for token in (*known, *tokens)}
    tokens += [AddedToken(text, special=True) for text in special if text and text not in texts]
    return spec.add_tokens([token for token in tokens if token not in known]) > 0


def _affixes(spec: Tokenizer) -> tuple[list[int], list[int]]:
    items = json.loads(spec.post_processor.__getstate__())["single"] if spec.post_processor else []
    at = next((n for n, item in enumerate(items) if "seq" in item), 0)
    before, after = ([n for item in side for n in item["ids"]] for side in (items[:at], items[at + 1 :]))
    return before, after


def _component_types(component: tokenizers.Component | None) -> list[str]:
    """The type of a component, and of those nested in it."""
    return [] if component is None else re.findall(r'"type":"(\w+)"', component.__getstate__().decode())
