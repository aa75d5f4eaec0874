"""From the name of a source to a tokenizer. Each loads once, and stays only while something uses it."""

from __future__ import annotations

import threading
from collections.abc import Hashable
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from gateway.core.errors import SetupError
from gateway.tokenization import files
from gateway.tokenization.base import TextTokenizer
from gateway.tokenization.simple import CharacterTokenizer, TiktokenTokenizer

if TYPE_CHECKING:
    from gateway.tokenization.vocabulary import Vocabulary

_lock = threading.Lock()
_vocabularies: WeakValueDictionary[Hashable, Vocabulary] = WeakValueDictionary()
_tokenizers: WeakValueDictionary[Hashable, TextTokenizer] = WeakValueDictionary()


def load_tokenizer(source: str, chat_template: Path | None = None) -> TextTokenizer:
    """Load a hub id, a folder, a tokenizer.json, `tiktoken:ENCODING` or `characters`. This may download."""
    try:
        if source != "characters" and not source.startswith("tiktoken:"):
            with _lock:
                return _load_hugging_face(source, chat_template)
        if chat_template is not None:
            raise SetupError("a chat_template needs a Hugging Face tokenizer")
        if source == "characters":
            return CharacterTokenizer()
        return TiktokenTokenizer(source.removeprefix("tiktoken:"))
    except SetupError as error:
        cause = str(error).removesuffix(".")
        raise SetupError(f"The tokenizer {source!r} cannot be loaded: {cause}") from error


def _load_hugging_face(source: str, chat_template: Path | None) -> TextTokenizer:
    from gateway.tokenization.huggingface import HuggingFaceTokenizer

    override = None if chat_template is None else files.read_text(chat_template)
    vocabulary = _load_vocabulary(source)
    # The tokenizer keeps its vocabulary alive, so the id cannot be reused while this entry exists.
    key = (id(vocabulary), override)
    tokenizer = _tokenizers.get(key)
    if tokenizer is None:
        templates = vocabulary.settings.templates if override is None else {"default": override}
        tokenizer = _tokenizers[key] = HuggingFaceTokenizer(source, vocabulary, templates)
    return tokenizer


def _load_vocabulary(source: str) -> Vocabulary:
    from gateway.tokenization.vocabulary import Vocabulary

    file = None if files.is_hub_id(source) else files.find_local(source)
    try:
        key = source if file is None else files.fingerprint(file)
        vocabulary = _vocabularies.get(key)
        if vocabulary is None:
            file = file or files.download(source)
            vocabulary = _vocabularies[key] = Vocabulary(file, files.read_settings(file.parent))
    except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise SetupError(f"its files are not those of a Hugging Face tokenizer ({error})") from error
    return vocabulary
