"""Loads a tokenizer by name. Models share a loaded tokenizer, which is freed when none uses it."""

import threading
from collections.abc import Hashable
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from gateway.core.errors import SetupError
from gateway.tokenization import files
from gateway.tokenization.base import TextTokenizer
from gateway.tokenization.simple import CharacterVocabulary, TiktokenVocabulary

_lock = threading.Lock()
_vocabularies: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()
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
            return TextTokenizer(CharacterVocabulary())
        return TextTokenizer(TiktokenVocabulary(source.removeprefix("tiktoken:")))
    except SetupError as error:
        cause = str(error).removesuffix(".")
        raise SetupError(f"The tokenizer {source!r} cannot be loaded: {cause}") from error


def _load_hugging_face(source: str, chat_template: Path | None) -> TextTokenizer:
    from gateway.tokenization.chat.jinja import JinjaRenderer
    from gateway.tokenization.huggingface import HuggingFaceVocabulary

    override = None if chat_template is None else files.read_text(chat_template)
    file = None if files.is_hub_id(source) else files.find_local(source)
    try:
        key = source if file is None else files.fingerprint(file)
        if (vocabulary := _vocabularies.get(key)) is None:
            vocabulary = _vocabularies[key] = HuggingFaceVocabulary(source, file or files.download(source))
    except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise SetupError(f"its files are not those of a Hugging Face tokenizer ({error})") from error
    if (tokenizer := _tokenizers.get((key, override))) is None:
        templates = vocabulary.settings.templates if override is None else {"default": override}
        renderer = JinjaRenderer(templates, vocabulary) if "default" in templates else None
        tokenizer = _tokenizers[key, override] = TextTokenizer(vocabulary, renderer)
    return tokenizer
