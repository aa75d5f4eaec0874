"""How engines differ in the tokens that they make of one request."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

Engine: TypeAlias = Literal["vllm", "llamacpp", "sglang"]


@dataclass(frozen=True, slots=True)
class RenderStyle:
    engine: Engine
    """Whose way of loading a tokenizer and rendering a chat is followed."""
    chat_special_tokens: bool = False
    """The default of `add_special_tokens` for a chat."""
    truncates: bool | None = None
    """Whether it honours `truncate_prompt_tokens`. None if that is unknown."""
    ignored_by_generation: tuple[str, ...] = ()
    """The options of a chat that only its token routes honour."""
    must_earn_trust: bool = False
    """The backend renders chats in a way of its own, so a local count has to prove itself first."""


VLLM = RenderStyle("vllm", truncates=True)
SGLANG = RenderStyle(
    "sglang", truncates=False, ignored_by_generation=("add_generation_prompt", "add_special_tokens")
)
LLAMACPP = RenderStyle(
    "llamacpp", chat_special_tokens=True, truncates=False, ignored_by_generation=("add_special_tokens",)
)
COMPATIBLE = RenderStyle("vllm")
"""For a server of OpenAI's API, which most often is vLLM or copies it."""
UNPROVEN = RenderStyle("vllm", must_earn_trust=True)
