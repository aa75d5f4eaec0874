"""The OPENINFERENCE_HIDE_* settings, which each endpoint's span content applies."""

import os
from enum import Flag, auto

from gateway.core.errors import SetupError

REDACTED = "__REDACTED__"


class Hide(Flag):
    INPUTS = auto()
    OUTPUTS = auto()
    INPUT_MESSAGES = auto()
    OUTPUT_MESSAGES = auto()
    INPUT_TEXT = auto()
    OUTPUT_TEXT = auto()
    INPUT_IMAGES = auto()
    PROMPTS = auto()
    CHOICES = auto()
    LLM_INVOCATION_PARAMETERS = auto()
    LLM_TOOLS = auto()
    EMBEDDINGS_TEXT = auto()
    EMBEDDINGS_VECTORS = auto()
    EMBEDDING_VECTORS = EMBEDDINGS_VECTORS  # Its earlier name.


class Redaction:
    def __init__(self) -> None:
        self.flags = Hide(0)
        for name, flag in Hide.__members__.items():
            # Any other value hides, because a mistyped `true` must not publish prompts.
            if _setting(f"HIDE_{name}").lower() not in ("", "false", "0", "no", "off"):
                self.flags |= flag
        length = _setting("BASE64_IMAGE_MAX_LENGTH") or "32000"
        if not length.isdecimal():
            raise SetupError(f"OPENINFERENCE_BASE64_IMAGE_MAX_LENGTH must be a number, not {length!r}.")
        self.max_image_length = int(length)

    def any(self, flags: Hide) -> bool:
        return bool(self.flags & flags)


def _setting(name: str) -> str:
    return os.environ.get(f"OPENINFERENCE_{name}", "").strip()
