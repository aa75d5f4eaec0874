"""What an engine makes of tokenizer.json.

vLLM and SGLang load it through transformers, where a class such as `LlamaTokenizer` keeps the vocabulary and
replaces the steps around it with its own. The rule and its lists are those of transformers 5.25.
"""

from fnmatch import fnmatch
from typing import Any

from tokenizers import Regex, Tokenizer, decoders, normalizers, piece_normalizers, pre_tokenizers

from gateway.tokenization import word_patterns
from gateway.tokenization.files import Settings
from gateway.tokenization.styles import Engine

_TYPES_WITHOUT_CLASS = frozenset(
    """
    arctic aria beam bigbird_pegasus canary chatlm cohere_asr ernie4_5 ernie4_5_moe flex_olmo fuyu glm glm4
    glm4_moe glm4_moe_lite glm4v glm4v_moe glm_image glmasr got_ocr2 gpt_bigcode granite granitemoe
    granitemoehybrid granitemoeshared h2ovl_chat hyperclovax hyperclovax_vlm internlm2 internlm3 iquestcoder
    jamba kimi_k25 kimi_linear kosmos-2 llava llava_next mimo_v2_flash minicpm3 minicpm_ocr minicpmv
    minicpmv4_6 minicpmv4_7 minimax_m2 ministral ministral3 mistral mistral3 mistral_large4 mixtral modernbert
    modernbert-decoder molmo molmo2 nemotron nvfp4 olmo2 olmo3 olmo_hybrid opencua openvla paddleocr_vl
    persimmon phi3 phi3_v phimoe pixtral smolvlm stablelm step3_vl vipllava voxtral voxtral_realtime
    """.split()  # noqa: SIM905
)
"""The values of `model_type` for which tokenizer.json is used as saved, whatever class the files declare."""
_VLLM_TYPES_WITHOUT_CLASS = ("deepseek_v32", "deepseek_v4", "deepseek_v41", "step3p7", "step5", "step5_vl")
_REPOSITORIES_WITHOUT_CLASS = ("allenai/dolma2-tokenizer", "salesforce/blip2-opt-*", "stepfun-ai/step-3.7-*")
_FORCED_CLASSES = {
    "qwen2": "Qwen2Tokenizer",
    "hyperclovax_vision_v2": "GPT2Tokenizer",
    **dict.fromkeys(("qwen3_5", "qwen3_5_moe", "qwen3_5_moe_text", "qwen4_exp"), "Qwen3_5Tokenizer"),
}
"""By `model_type`. These replace the declared class."""
_PRE_TOKENIZER_TYPES = {
    "GPT2Tokenizer": "ByteLevel",
    "GPTNeoXTokenizer": "ByteLevel",
    "CohereTokenizer": "Sequence",
    "Qwen2Tokenizer": "Sequence",
    "Qwen3_5Tokenizer": "Sequence",
    "LlamaTokenizer": "Metaspace",
}
"""The classes that are reproduced. The others, such as Gemma's and BERT's, repeat what their models save."""
_CLASSES_WITH_BOS_FLAG = ("LlamaTokenizer", "CodeLlamaTokenizer", "GemmaTokenizer", "CohereTokenizer")


def effective_class(
    name: str, settings: Settings, saved_pre_tokenizer: str | None, engine: Engine
) -> str | None:
    """The class whose steps replace the saved ones. `name` is the model's repository or folder."""
    declared, model_type = settings.tokenizer_class, settings.model_type
    if engine == "llamacpp" or "auto_map" in settings.tokenizer:
        return None
    chosen: str | None = _FORCED_CLASSES.get(model_type, declared)
    if engine == "sglang":
        # It insists on the class, and then restores the saved steps if they split text in another way.
        if saved_pre_tokenizer not in (None, _PRE_TOKENIZER_TYPES.get(chosen or "")):
            chosen = None
    elif (
        model_type in _TYPES_WITHOUT_CLASS
        or model_type in _VLLM_TYPES_WITHOUT_CLASS
        or any(fnmatch(name.lower(), pattern) for pattern in _REPOSITORIES_WITHOUT_CLASS)
    ):
        chosen = None
    return chosen if chosen in _PRE_TOKENIZER_TYPES else None


def apply_class(spec: Tokenizer, name: str, config: dict[str, Any], is_byte_level: bool) -> None:
    """A class for the other kind of vocabulary is a mistake in the files, which transformers ignores."""
    if name == "LlamaTokenizer" and not is_byte_level:
        is_prefixed = config.get("add_prefix_space") is not False
        prepend = ("always" if config.get("legacy") else "first") if is_prefixed else "never"
        spec.normalizer = spec.pre_tokenizer = None
        spec.piece_normalizer = piece_normalizers.Metaspace(prepend=prepend)
        spec.decoder = sentencepiece_decoder(is_prefixed)
    elif name != "LlamaTokenizer" and is_byte_level:
        patterns = {
            "Qwen2Tokenizer": [word_patterns.QWEN2],
            "Qwen3_5Tokenizer": [word_patterns.QWEN3_5],
            "CohereTokenizer": [word_patterns.DIGIT, word_patterns.GPT2],
        }
        spec.normalizer = None if name == "GPT2Tokenizer" else normalizers.NFC()
        spec.piece_normalizer = piece_normalizers.PrefixSpace() if config.get("add_prefix_space") else None
        spec.pre_tokenizer = split_by(patterns.get(name, [word_patterns.GPT2]))


def forces_bos(settings: Settings, engine: Engine) -> bool:
    """transformers ignores `add_bos_token` beside a tokenizer.json, and SGLang puts it back."""
    has_flag = engine == "sglang" and settings.tokenizer_class in _CLASSES_WITH_BOS_FLAG
    return has_flag and settings.tokenizer.get("add_bos_token") is not False


def split_by(patterns: list[str]) -> pre_tokenizers.PreTokenizer:
    steps = [pre_tokenizers.Split(Regex(pattern)) for pattern in patterns]
    return steps[0] if len(steps) == 1 else pre_tokenizers.Sequence(steps)


def sentencepiece_decoder(is_prefixed: bool) -> decoders.Decoder:
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    return decoders.Sequence([*steps, decoders.Strip(" ", start=int(is_prefixed))])
