"""How engines differ in the tokens that they make of one request."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class RenderStyle:
    engine: Literal["vllm", "llamacpp", "sglang"]
    """The module of `gateway.tokenization.chat` that reshapes messages and tools for a template."""
    follows_tokenizer_class: bool
    """The engine loads tokenizers with transformers, whose classes can override tokenizer.json."""
    chat_special_tokens: bool = False
    """The default of `add_special_tokens` for a chat."""


VLLM = RenderStyle("vllm", follows_tokenizer_class=True)
SGLANG = RenderStyle("sglang", follows_tokenizer_class=True)
LLAMACPP = RenderStyle("llamacpp", follows_tokenizer_class=False, chat_special_tokens=True)
