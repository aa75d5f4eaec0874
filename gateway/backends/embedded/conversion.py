"""A Llama checkpoint as a CTranslate2 model. The stock converter would need torch and transformers."""

from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from ctranslate2 import specs

from gateway.backends.embedded.model import COMPUTE_TYPE


def convert(config: dict[str, Any], weights: Path, folder: Path) -> None:
    spec = specs.TransformerDecoderModelSpec.from_config(
        config["num_hidden_layers"],
        config["num_attention_heads"],
        num_heads_kv=config["num_key_value_heads"],
        activation=specs.Activation.SWISH,
        ffn_glu=True,
        rms_norm=True,
        rotary_dim=0,  # All of each head.
        rotary_interleave=False,
        rotary_base=config["rope_theta"],
    )
    _fill(spec.decoder, _read(weights))
    # CTranslate2 takes tokens by name. Each is named after its id, since the gateway handles the text.
    spec.register_vocabulary([str(token) for token in range(config["vocab_size"])])
    spec.config.bos_token = str(config["bos_token_id"])
    spec.config.eos_token = spec.config.unk_token = str(config["eos_token_id"])
    spec.config.layer_norm_epsilon = config["rms_norm_eps"]
    spec.validate()
    spec.optimize(quantization=COMPUTE_TYPE)
    spec.save(str(folder))


def _read(weights: Path) -> dict[str, Any]:
    """numpy has no bfloat16, which is the upper half of a float32."""
    tensors = {}
    for name, tensor in safetensors.deserialize(weights.read_bytes()):  # type: ignore[no-untyped-call]
        widened = np.frombuffer(tensor.pop("data"), "<u2").astype(np.uint32) << 16
        short_name = name.removeprefix("model.").removesuffix(".weight")
        tensors[short_name] = widened.view(np.float32).reshape(tensor["shape"])
    return tensors


def _fill(decoder: Any, tensors: dict[str, Any]) -> None:
    decoder.scale_embeddings = False
    decoder.embeddings.weight = decoder.projection.weight = tensors["embed_tokens"]
    decoder.layer_norm.gamma = tensors["norm"]
    for number, layer in enumerate(decoder.layer):
        at, attention, ffn = f"layers.{number}", layer.self_attention, layer.ffn
        attention.layer_norm.gamma = tensors[f"{at}.input_layernorm"]
        attention.linear[0].weight = np.concatenate([tensors.pop(f"{at}.self_attn.{x}_proj") for x in "qkv"])
        attention.linear[1].weight = tensors[f"{at}.self_attn.o_proj"]
        ffn.layer_norm.gamma = tensors[f"{at}.post_attention_layernorm"]
        ffn.linear_0.weight = tensors[f"{at}.mlp.gate_proj"]
        ffn.linear_0_noact.weight = tensors[f"{at}.mlp.up_proj"]
        ffn.linear_1.weight = tensors[f"{at}.mlp.down_proj"]
