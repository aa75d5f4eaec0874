"""Loads a tokenizer by name. Models share a loaded tokenizer, which is freed when none uses it."""

import logging
import threading
from collections.abc import Hashable
from pathlib import Path
from weakref import WeakValueDictionary

from gateway.core.errors import SetupError
from gateway.core.extras import require_extra
from gateway.tokenization import files
from gateway.tokenization.base import TextTokenizer
from gateway.tokenization.simple import CharacterVocabulary, TiktokenVocabulary
from gateway.tokenization.styles import VLLM, Engine, RenderStyle
from gateway.tokenization.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

_lock = threading.Lock()
_vocabularies: WeakValueDictionary[Hashable, Vocabulary] = WeakValueDictionary()
_tokenizers: WeakValueDictionary[Hashable, TextTokenizer] = WeakValueDictionary()


def load_tokenizer(
    source: str, chat_template: Path | str | None = None, style: RenderStyle = VLLM
) -> TextTokenizer:
    """Load a hub id, a folder, a file, `tiktoken:ENCODING` or `characters`. This may download.

    `chat_template` is a file, or the template itself.
    """
    try:
        if source != "characters" and not source.startswith("tiktoken:"):
            template = files.read_text(chat_template) if isinstance(chat_template, Path) else chat_template
            return _load_model(source, template, style)
        if chat_template is not None:
            raise SetupError("a chat_template needs a Hugging Face tokenizer")
        if (tokenizer := _tokenizers.get((source, style))) is None:
            encoding = source.removeprefix("tiktoken:")
            vocabulary = CharacterVocabulary() if source == "characters" else TiktokenVocabulary(encoding)
            tokenizer = _tokenizers[source, style] = TextTokenizer(vocabulary, style=style)
        return tokenizer
    except SetupError as error:
        cause = str(error).removesuffix(".")
        raise SetupError(f"The tokenizer {source!r} cannot be loaded: {cause}") from error


def _load_model(source: str, template: str | None, style: RenderStyle) -> TextTokenizer:
    from gateway.tokenization.chat.selection import choose_renderer

    file = None if files.is_hub_id(source) else files.find_local(source)
    key = source if file is None else files.fingerprint(file)
    if (tokenizer := _tokenizers.get((key, template, style))) is not None:
        return tokenizer
    file = file or files.download(source)  # Outside the lock, so that a slow hub delays no other tokenizer.
    with _lock:
        if (tokenizer := _tokenizers.get((key, template, style))) is None:
            vocabulary = _vocabulary(key, source, file, style.engine, template is not None)
            tokenizer = TextTokenizer(vocabulary, choose_renderer(vocabulary, template, style.engine), style)
            _tokenizers[key, template, style] = tokenizer
        return tokenizer


def _vocabulary(key: Hashable, source: str, file: Path, engine: Engine, has_template: bool) -> Vocabulary:
    from gateway.tokenization.huggingface import HuggingFaceVocabulary

    # Clients are shown the name, so it leaves out the server's folders.
    name = source.rpartition("/")[2] if source[0] == "/" else source
    is_gguf, mistral_file = files.is_gguf(file), files.mistral_file(file, engine, has_template)
    key = (key, engine, mistral_file)
    if (vocabulary := _vocabularies.get(key)) is not None:
        return vocabulary
    try:
        if is_gguf:
            vocabulary = HuggingFaceVocabulary.from_gguf(name, file)
        elif mistral_file and _has_mistral_common(name, is_needed=mistral_file == file):
            from gateway.tokenization.mistral import MistralVocabulary

            vocabulary = MistralVocabulary(name, mistral_file)
        else:
            vocabulary = HuggingFaceVocabulary.from_file(name, file, engine)
            vocabulary.is_exact = mistral_file is None
    except SetupError:
        raise
    except Exception as error:  # The libraries raise errors of every kind for a damaged file.
        if is_gguf:
            raise SetupError(f"it is not a usable GGUF file ({error})") from error
        raise SetupError(f"its files are not those of a Hugging Face tokenizer ({error})") from error
    return _vocabularies.setdefault(key, vocabulary)


def _has_mistral_common(name: str, is_needed: bool) -> bool:
    try:
        require_extra("mistral", "mistral_common", "sentencepiece")
    except SetupError as error:
        if is_needed:
            raise
        logger.warning("The tokens of %s cannot be counted exactly in the gateway. %s", name, error)
        return False
    return True
