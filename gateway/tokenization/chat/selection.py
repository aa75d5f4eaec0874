"""Which renderer an engine uses for a model, judged by the model's own files.

The lists are those of vLLM 0.35 and SGLang 1.0. llama.cpp uses Jinja for every model.
"""

import logging
import re

from gateway.core.errors import SetupError
from gateway.core.extras import require_extra
from gateway.tokenization.chat.deepseek.v4 import V4Renderer, V41Renderer
from gateway.tokenization.chat.deepseek.v32 import SglangV32Renderer, V32Renderer
from gateway.tokenization.chat.jinja import JinjaRenderer
from gateway.tokenization.chat.request import Renderer
from gateway.tokenization.files import Settings
from gateway.tokenization.huggingface import HuggingFaceVocabulary
from gateway.tokenization.styles import Engine
from gateway.tokenization.vocabulary import Vocabulary

_NOT_REPRODUCED = {
    "vllm": re.compile(r"KimiK3|Inkling|HYV4VL|Alpamayo2Super|MoonshotKimia|\b(siglip|shieldgemma2)$"),
    "sglang": re.compile(
        r"DeepseekV4|KimiK3|Inkling|ErgoFor|Ernie5_5|GlmMoeDsa|Glm5Next|Hunyuan|HunYuan|HYV\d|RadioMBart"
        r"|\b(deepseek_v41|qwen4\w*|minimax_m3_vl|gigachat4|internvl\w*|deepseek_vl_v2|multi_modality|phi4mm"
        r"|minicpm[vo]|moss_vl|paddleocr_vl|llava\w*|\w+[-_]ocr)$"
    ),
}
"""These match `ARCHITECTURE MODEL_TYPE` of the models that an engine renders with code of its own."""

logger = logging.getLogger(__name__)


def choose_renderer(vocabulary: Vocabulary, template: str | None, engine: Engine) -> Renderer | None:
    """`template` is the one that the engine was started with. None means that chats can only be estimated."""
    if not isinstance(vocabulary, HuggingFaceVocabulary):
        from gateway.tokenization.chat.mistral import MistralRenderer

        if template is not None:
            raise SetupError("a chat_template needs a tokenizer.json")
        return None if engine == "llamacpp" else MistralRenderer(vocabulary, engine)

    settings = vocabulary.settings
    family = f"{settings.architecture} {settings.model_type}"
    is_exact = engine == "llamacpp" or not _NOT_REPRODUCED[engine].search(family)
    if engine == "vllm" and settings.model_type == "gpt_oss":
        if harmony := _harmony(vocabulary):
            return harmony
        is_exact = False
    elif template is None and (deepseek := _deepseek(vocabulary, settings, engine)):
        return deepseek
    templates = settings.templates if template is None else {"default": template}
    return JinjaRenderer(templates, vocabulary, engine, is_exact) if "default" in templates else None


def _harmony(vocabulary: HuggingFaceVocabulary) -> Renderer | None:
    try:
        require_extra("harmony", "openai_harmony")
        from gateway.tokenization.chat.harmony import HarmonyRenderer

        return HarmonyRenderer(vocabulary)
    except SetupError as error:
        logger.warning("The chats of %s cannot be counted exactly in the gateway. %s", vocabulary.name, error)
        return None


def _deepseek(vocabulary: HuggingFaceVocabulary, settings: Settings, engine: Engine) -> Renderer | None:
    match engine, settings.architecture:
        case "vllm", "DeepseekV32ForCausalLM":
            return V32Renderer()
        case "vllm", "DeepseekV4ForCausalLM" | "DeepseekV4ForConditionalGeneration":
            return V4Renderer()
        case "vllm", "DeepseekV41ForCausalLM":
            return V41Renderer(vocabulary)
        case "sglang", "DeepseekV3ForCausalLM" | "DeepseekV32ForCausalLM" if not settings.templates:
            return SglangV32Renderer()
    return None
