"""The model folders that the recordings in tests/data/families were made with."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path

FOLDER = Path(__file__).parents[2] / ".cache/families"
RECORDINGS = Path(__file__).parents[1] / "data/families"
HUB_MODELS = {
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "granite-4.0-350m": "ibm-granite/granite-4.0-350m",
    "SmolVLM-256M-Instruct": "HuggingFaceTB/SmolVLM-256M-Instruct",
}


def digest(ids):
    """How a recording holds a prompt's ids."""
    return hashlib.sha256(json.dumps(ids, separators=(",", ":")).encode()).hexdigest()[:16]


@dataclass
class StandIn:
    vocabulary: str
    template: str | None
    """A template of trl's, or `own` for the one that comes with the vocabulary."""
    config: dict
    added: tuple[str, ...] = ()
    """Special tokens that the borrowed vocabulary lacks."""
    settings: dict = field(default_factory=dict)
    files: dict = field(default_factory=dict)
    strips_spaces: bool = False
    pattern: str | None = None


_WINDOW = {"max_position_embeddings": 32768}
_GENERIC = {"tokenizer_class": "PreTrainedTokenizerFast"}


def _config(architecture, model_type, **more):
    return {
        "architectures": [architecture],
        "model_type": model_type,
        "torch_dtype": "bfloat16",
        **_WINDOW,
        **more,
    }


def _qwen_vl(template, family, model_type, pattern=None):
    rope = {
        "rope_type": "default",
        "rope_theta": 5e6,
        "mrope_section": [24, 20, 20],
        "mrope_interleaved": True,
    }
    ids = {
        "vision_start_token_id": 151652,
        "vision_end_token_id": 151653,
        "image_token_id": 151655,
        "video_token_id": 151656,
    }
    config = _config(
        f"{family}ForConditionalGeneration",
        model_type,
        **ids,
        text_config={**_WINDOW, "rope_parameters": rope},
        vision_config={"patch_size": 16},
    )
    shared = {
        "patch_size": 16,
        "temporal_patch_size": 2,
        "merge_size": 2,
        "processor_class": "Qwen3VLProcessor",
    }
    images = {
        "image_processor_type": "Qwen2VLImageProcessorFast",
        "size": {"longest_edge": 2**24, "shortest_edge": 2**16},
    }
    videos = {
        "video_processor_type": "Qwen3VLVideoProcessor",
        "size": {"longest_edge": 25165824, "shortest_edge": 4096},
    }
    processors = {
        "preprocessor_config.json": shared | images,
        "video_preprocessor_config.json": shared | videos,
    }
    return StandIn("qwen3", template, config, files=processors, pattern=pattern)


def _plain_template(image):
    """For a family whose own template is not in trl. Only its placeholder for an image is real."""
    return (
        "{% for message in messages %}{{ message.role }}: "
        "{% if message.content is string %}{{ message.content }}{% else %}"
        "{% for part in message.content %}{% if part.type == 'image' %}" + image + "{% else %}"
        "{{ part.text }}{% endif %}{% endfor %}{% endif %}\n\n{% endfor %}assistant:"
    )


_QWEN3_5_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_GLM_TOKENS = (
    "[gMASK]",
    "<sop>",
    "<|user|>",
    "<|assistant|>",
    "<|system|>",
    "<|observation|>",
    "<arg_key>",
    "</arg_key>",
    "<arg_value>",
    "</arg_value>",
)
_GEMMA4_MEDIA = {
    "boi_token": "<|image>",
    "eoi_token": "<image|>",
    "image_token": "<|image|>",
    "boa_token": "<|audio>",
    "eoa_token": "<audio|>",
    "audio_token": "<|audio|>",
    "video_token": "<|video|>",
}
_GEMMA4_MARKUP = "<|turn> <turn|> <|think|> <|channel> <channel|> <|tool> <tool|> <|tool_call> <tool_call|>"
_GLM_MEDIA = "<|begin_of_image|> <|end_of_image|> <|image|> <|begin_of_video|> <|end_of_video|> <|video|>"
_LLAMA4_MEDIA = "<|image|> <|image_start|> <|image_end|> <|patch|> <|tile_x_separator|> <|tile_y_separator|>"
_PIXTRAL = {"model_type": "pixtral", "image_size": 1540, "patch_size": 14}

STAND_INS = {
    "qwen3": StandIn("qwen3", "own", _config("Qwen3ForCausalLM", "qwen3")),
    "llama3.1": StandIn("llama3_1", "llama3_1", _config("LlamaForCausalLM", "llama", vocab_size=128256)),
    "gpt-oss": StandIn("gptoss", "gptoss", _config("GptOssForCausalLM", "gpt_oss")),
    "deepseek-v3.1": StandIn("deepseek_v3", "deepseekv3_v5", _config("DeepseekV3ForCausalLM", "deepseek_v3")),
    "deepseek-v3.2-exp": StandIn(
        "deepseek_v3", "deepseekv3_v6", _config("DeepseekV32ForCausalLM", "deepseek_v32")
    ),
    "deepseek-v3.2": StandIn("deepseek_v4", None, _config("DeepseekV32ForCausalLM", "deepseek_v32")),
    "deepseek-v4": StandIn("deepseek_v4", None, _config("DeepseekV4ForCausalLM", "deepseek_v4")),
    "deepseek-v4.1": StandIn(
        "deepseek_v4", "deepseekv4_1_flash_1017", _config("DeepseekV41ForCausalLM", "deepseek_v41")
    ),
    "mistral-nemo": StandIn(
        "tekken_240718.json",
        None,
        _config("MistralForCausalLM", "mistral", vocab_size=131072, sliding_window=None),
    ),
    "mistral-7b": StandIn(
        "mistral_instruct_tokenizer_240323.model.v3",
        None,
        _config("MistralForCausalLM", "mistral", vocab_size=32768, sliding_window=None),
    ),
    "phi3": StandIn(
        "llama2",
        "phi3",
        _config("Phi3ForCausalLM", "phi3"),
        ("<|endoftext|>", "<|assistant|>", "<|system|>", "<|end|>", "<|user|>"),
        {"legacy": False, "add_bos_token": False, "eos_token": "<|endoftext|>"},
        strips_spaces=True,
    ),
    "glm5-template": StandIn(
        "qwen3", "glm5_1", _config("Glm4MoeForCausalLM", "glm4_moe", vocab_size=151936), _GLM_TOKENS, _GENERIC
    ),
    # Llama 3's vocabulary under a `model_type` that makes transformers split its digits one by one.
    "qwen2-class": StandIn("llama3_1", "llama3_1", _config("Qwen2ForCausalLM", "qwen2")),
    "qwen3-vl": _qwen_vl("qwen3_vl", "Qwen3VL", "qwen3_vl"),
    "qwen3.5": _qwen_vl("qwen3_5_think", "Qwen3_5", "qwen3_5", _QWEN3_5_WORDS),
    "gemma3": StandIn(
        "gemma3",
        "gemma3",
        _config(
            "Gemma3ForConditionalGeneration",
            "gemma3",
            text_config=_WINDOW,
            vision_config={"image_size": 896, "patch_size": 14},
        ),
        files={
            "preprocessor_config.json": {
                "image_processor_type": "Gemma3ImageProcessor",
                "processor_class": "Gemma3Processor",
                "image_seq_length": 256,
                "size": {"height": 896, "width": 896},
            }
        },
    ),
    "gemma4": StandIn(
        "gemma3",
        "gemma4_v10",
        _config(
            "Gemma4ForConditionalGeneration",
            "gemma4",
            text_config={**_WINDOW, "vocab_size": 262400},
            vision_config={"default_output_length": 280},
            boi_token_id=262145,
            eoi_token_id=262146,
            image_token_id=262147,
            video_token_id=262151,
        ),
        (*_GEMMA4_MEDIA.values(), *_GEMMA4_MARKUP.split(), "<|tool_response>", "<tool_response|>", '<|"|>'),
        {**_GEMMA4_MEDIA, "extra_special_tokens": _GEMMA4_MEDIA, "processor_class": "Gemma4Processor"},
        {
            "processor_config.json": {
                "processor_class": "Gemma4Processor",
                "image_seq_length": 280,
                "image_processor": {
                    "image_processor_type": "Gemma4ImageProcessor",
                    "max_soft_tokens": 280,
                    "patch_size": 16,
                    "pooling_kernel_size": 3,
                },
                "video_processor": {"video_processor_type": "Gemma4VideoProcessor"},
                "feature_extractor": {"feature_extractor_type": "Gemma4AudioFeatureExtractor"},
            }
        },
    ),
    "glm-v": StandIn(
        "qwen3",
        None,
        _config(
            "Glm4vForConditionalGeneration",
            "glm4v",
            text_config={**_WINDOW, "vocab_size": 151936},
            image_start_token_id=151669,
            image_end_token_id=151670,
            image_token_id=151671,
            video_start_token_id=151672,
            video_end_token_id=151673,
            video_token_id=151674,
        ),
        tuple(_GLM_MEDIA.split()),
        _GENERIC,
        {
            "chat_template.jinja": _plain_template("<|begin_of_image|><|image|><|end_of_image|>"),
            "preprocessor_config.json": {
                "image_processor_type": "Glm4vImageProcessor",
                "processor_class": "Glm4vProcessor",
                "size": {"shortest_edge": 12544, "longest_edge": 9633792},
            },
            "video_preprocessor_config.json": {"video_processor_type": "Glm4vVideoProcessor"},
        },
    ),
    "llama4": StandIn(
        "llama3_1",
        None,
        _config(
            "Llama4ForConditionalGeneration",
            "llama4",
            text_config=_WINDOW,
            vision_config={"image_size": 336},
            image_token_index=128259,
        ),
        tuple(_LLAMA4_MEDIA.split()),
        files={
            "chat_template.jinja": _plain_template("<|image|>"),
            "preprocessor_config.json": {
                "image_processor_type": "Llama4ImageProcessor",
                "processor_class": "Llama4Processor",
            },
        },
    ),
    "pixtral": StandIn(
        "llama3_1",
        None,
        _config(
            "Mistral3ForConditionalGeneration",
            "mistral3",
            text_config={**_WINDOW, "model_type": "mistral", "vocab_size": 131072},
            vision_config=_PIXTRAL,
            image_token_index=128256,
            spatial_merge_size=2,
        ),
        ("[IMG]", "[IMG_BREAK]", "[IMG_END]"),
        files={
            "chat_template.jinja": _plain_template("[IMG]"),
            "processor_config.json": {
                "processor_class": "PixtralProcessor",
                "patch_size": 14,
                "spatial_merge_size": 2,
                "image_processor": {
                    "image_processor_type": "PixtralImageProcessor",
                    "size": {"longest_edge": 1540},
                    "patch_size": 14,
                },
            },
        },
    ),
    "pixtral-tekken": StandIn(
        "tekken_240911.json",
        None,
        _config(
            "PixtralForConditionalGeneration",
            "llava",
            text_config={**_WINDOW, "model_type": "mistral", "vocab_size": 131072},
            vision_config={
                "model_type": "pixtral",
                "image_size": 1024,
                "patch_size": 16,
                "image_token_id": 10,
            },
        ),
    ),
}
