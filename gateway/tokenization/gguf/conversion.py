"""From a GGUF file's metadata to the tokenizer and settings that a model's folder would hold."""

from typing import Any

import msgspec
from msgspec import Struct
from tokenizers import AddedToken, Tokenizer, models, normalizers, processors

from gateway.core.errors import SetupError
from gateway.tokenization import word_patterns as words
from gateway.tokenization.files import Settings
from gateway.tokenization.tokenizer_class import sentencepiece_decoder, split_by

_PREFIX = "tokenizer.ggml."
_TEMPLATE = "tokenizer.chat_template"
_UNKNOWN, _CONTROL, _USER_DEFINED = 2, 3, 4
_INSTEAD = "Set `tokenizer` to the model's Hugging Face id, or leave it out to have the engine count"

_LLAMA3 = ("llama3", "llama-v3", "llama-bpe", "falcon3", "falcon-h1", "pixtral", "lfm2")
_PATTERNS = {
    "default": [r"[\p{P}$+<=>^~|]+", words.GPT2, r"\p{N}+", "[0-9][0-9][0-9]"],
    "qwen35": [words.QWEN3_5],
    "deepseek-v3": words.DEEPSEEK3,
    "tekken": [words.by_letter_case(False, words.DIGIT)],
    **{name: [words.by_letter_case(True, r"\p{N}{1,3}")] for name in ("gpt-4o", "llama4", "minimax-m2")},
    **{name: [words.LLAMA3] for name in (*_LLAMA3, "dbrx", "smaug-bpe", "glm4", "chatglm-bpe")},
    **{name: [words.QWEN2] for name in ("qwen2", "deepseek-r1-qwen", "stablelm2")},
    **{name: [words.DIGIT, words.GPT2] for name in ("smollm", "starcoder", "refact", "command-r", "exaone")},
    **{name: [words.GPT2] for name in ("gpt-2", "phi-2", "mpt", "olmo")},
}
"""By llama.cpp's name for a pre-tokenizer."""


class _Vocabulary(Struct):
    model: str
    tokens: list[str]
    token_type: list[int] = []
    merges: list[str] = []
    scores: list[float] = []
    pre: str = "default"
    add_space_prefix: bool = True
    add_bos_token: bool | None = None
    add_eos_token: bool = False
    bos_token_id: int | None = None
    eos_token_id: int | None = None
    eot_token_id: int | None = None


def convert(metadata: dict[str, Any]) -> tuple[Tokenizer, Settings]:
    fields = {
        name.removeprefix(_PREFIX): value for name, value in metadata.items() if name.startswith(_PREFIX)
    }
    if "tokens" not in fields:
        raise SetupError("the GGUF file has no tokenizer. Of a split model, name the first part")
    vocabulary = msgspec.convert(fields, _Vocabulary)
    if vocabulary.model not in ("gpt2", "llama"):
        raise SetupError(f"its kind of tokenizer, {vocabulary.model[:40]!r}, is not supported. {_INSTEAD}")
    spec = _byte_level(vocabulary) if vocabulary.model == "gpt2" else _sentencepiece(vocabulary)
    spec.add_tokens(_added_tokens(vocabulary, str(metadata.get("general.name"))))
    add_end_of_sequence(spec)
    spec.post_processor = _affixes(vocabulary)
    return spec, _settings(vocabulary, metadata)


def add_end_of_sequence(spec: Tokenizer) -> None:
    """llama.cpp takes `</s>` for a special token even where it is a plain word, as in Qwen's vocabulary."""
    compiled = spec.compile()
    if (token := compiled.token_to_id("</s>")) is not None and token not in compiled.added_tokens:
        spec.add_tokens([AddedToken("</s>", special=True, normalized=False)])


def _added_tokens(vocabulary: _Vocabulary, model_name: str) -> list[AddedToken]:
    # Phi-3's special tokens absorb the spaces after them, which llama.cpp knows only from the model's name.
    is_phi3 = any(name in model_name.lower() for name in ("phi-3", "phi3"))
    tokens = []
    for text, kind in zip(vocabulary.tokens, vocabulary.token_type, strict=False):
        if kind in (_UNKNOWN, _CONTROL, _USER_DEFINED):
            rstrip = is_phi3 and text not in ("<unk>", "<s>", "<|endoftext|>")
            tokens.append(AddedToken(text, special=kind != _USER_DEFINED, normalized=False, rstrip=rstrip))
    return tokens


def _byte_level(vocabulary: _Vocabulary) -> Tokenizer:
    if vocabulary.pre not in _PATTERNS:
        raise SetupError(f"its pre-tokenizer, {vocabulary.pre[:40]!r}, is not supported. {_INSTEAD}")
    merges = [(left, right) for left, _, right in (merge.partition(" ") for merge in vocabulary.merges)]
    has_whole_words = vocabulary.pre in (*_LLAMA3, "tekken")
    spec = Tokenizer(models.BPE(_ids(vocabulary), merges, ignore_merges=has_whole_words, byte_level=True))
    spec.pre_tokenizer = split_by(_PATTERNS[vocabulary.pre])
    return spec


def _sentencepiece(vocabulary: _Vocabulary) -> Tokenizer:
    """It has no list of merges: any two tokens that spell a third are merged, the best score first."""
    ids = _ids(vocabulary)
    ranked = sorted(ids, key=lambda text: -vocabulary.scores[ids[text]])
    halves = ((text[:at], text[at:]) for text in ranked for at in range(1, len(text)))
    merges = [(left, right) for left, right in halves if left in ids and right in ids]
    spec = Tokenizer(models.BPE(ids, merges, byte_fallback=True))
    prefix = [normalizers.Prepend("▁")] if vocabulary.add_space_prefix else []
    spec.normalizer = normalizers.Sequence([*prefix, normalizers.Replace(" ", "▁")])
    spec.decoder = sentencepiece_decoder(vocabulary.add_space_prefix)
    return spec


def _ids(vocabulary: _Vocabulary) -> dict[str, int]:
    return {text: token for token, text in enumerate(vocabulary.tokens)}


def _affixes(vocabulary: _Vocabulary) -> processors.TemplateProcessing:
    adds_bos = vocabulary.add_bos_token
    if adds_bos is None:
        adds_bos = vocabulary.model == "llama" or vocabulary.pre in (*_LLAMA3, "tekken")
    bos, eos = vocabulary.bos_token_id, vocabulary.eos_token_id
    before = [{"ids": [bos]}] if adds_bos and bos is not None else []
    after = [{"ids": [eos]}] if vocabulary.add_eos_token and eos is not None else []
    return processors.TemplateProcessing([*before, {"seq": "A"}, *after])


def _settings(vocabulary: _Vocabulary, metadata: dict[str, Any]) -> Settings:
    named = {"bos_token": vocabulary.bos_token_id, "eos_token": vocabulary.eos_token_id}
    templates = {
        name.removeprefix(_TEMPLATE).removeprefix(".") or "default": text
        for name, text in metadata.items()
        if name.startswith(_TEMPLATE) and isinstance(text, str)
    }
    return Settings(
        tokenizer={name: vocabulary.tokens[token] for name, token in named.items() if token is not None},
        generation={"eos_token_id": [vocabulary.eos_token_id, vocabulary.eot_token_id]},
        templates=templates,
    )
