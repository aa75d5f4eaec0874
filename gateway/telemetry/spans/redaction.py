"""The OPENINFERENCE_HIDE_* flags. What one hides, it hides in every attribute that would hold it."""

from __future__ import annotations

import os
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

from gateway.core.errors import SetupError
from gateway.telemetry.record import Operation
from gateway.telemetry.spans.json_access import Json
from gateway.telemetry.spans.turns import IMAGE_TYPES

REDACTED = "__REDACTED__"

# Top-level fields of requests and answers, in any client API.
_TOOL_FIELDS = frozenset({"tools", "functions"})
_PROMPT_FIELDS = frozenset(
    {"messages", "system", "instructions", "input", "prompt", "tokens"}
    | {"suffix", "prediction", "documents", "prompt_embeds"}
)
_ANSWER_FIELDS = frozenset({"choices", "content", "output", "output_text", "data", "prompt", "text"})
_ECHO_FIELDS = frozenset(
    {"tokens", "token_strs", "token_ids", "prompt", "prompt_text", "prompt_token_ids", "prompt_logprobs"}
    | {"instructions", "error"}
)


@dataclass(frozen=True)
class Hiding:
    inputs: bool = False
    outputs: bool = False
    input_messages: bool = False
    output_messages: bool = False
    input_text: bool = False
    output_text: bool = False
    input_images: bool = False
    prompts: bool = False
    choices: bool = False
    llm_invocation_parameters: bool = False
    llm_tools: bool = False
    embeddings_text: bool = False
    embeddings_vectors: bool = False
    image_length: int = 32000

    @classmethod
    def from_environment(cls) -> Hiding:
        flags = {field.name: _flag(field.name) for field in fields(cls) if field.default is False}
        flags["embeddings_vectors"] |= _flag("embedding_vectors")  # Its earlier name.
        length = os.environ.get("OPENINFERENCE_BASE64_IMAGE_MAX_LENGTH", "").strip() or str(cls.image_length)
        if not length.isdecimal():
            raise SetupError(f"OPENINFERENCE_BASE64_IMAGE_MAX_LENGTH must be a number, not {length!r}.")
        return cls(**flags, image_length=int(length))

    @cached_property
    def anything(self) -> bool:
        return any(getattr(self, field.name) is True for field in fields(self))

    def prompt(self, operation: Operation) -> bool:
        """Whether the text that went in is hidden, for this kind of request."""
        if self.inputs or self.input_text:
            return True
        if operation == "detokenize":  # Its input and its output are one text in two spellings.
            return self.prompts or self.outputs or self.output_text
        if operation == "tokenize":
            return self.prompts or self.input_messages
        if operation == "embeddings":
            return self.embeddings_text
        return self.input_messages if operation == "chat" else self.prompts

    def answer(self, operation: Operation, request: Json) -> bool:
        """Whether the text, or the vectors, that came out are hidden."""
        if self.outputs:
            return True
        if operation == "embeddings":
            return self.embeddings_vectors
        if operation == "tokenize":
            return False
        if (operation == "detokenize" or request.get("echo")) and self.prompt(operation):
            return True
        return self.output_text or (self.output_messages if operation == "chat" else self.choices)

    def request_fields(self, operation: Operation, request: Json) -> set[str]:
        hidden: set[str] = set()
        if self.prompt(operation):
            hidden |= _PROMPT_FIELDS
        if self.inputs or self.llm_tools:
            hidden |= _TOOL_FIELDS
        if self.llm_invocation_parameters:
            hidden |= request.keys() - _PROMPT_FIELDS - _TOOL_FIELDS - {"model"}
        return hidden

    def answer_fields(self, operation: Operation, request: Json) -> set[str]:
        """Answers repeat requests: a response its tools and settings, a token route its prompt."""
        hidden = self.request_fields(operation, request)
        if self.prompt(operation):
            hidden |= _ECHO_FIELDS
        if self.answer(operation, request):
            hidden |= _ANSWER_FIELDS | {"error"}
        return hidden


def masked(body: Json, hidden: set[str]) -> Json:
    return {name: REDACTED if name in hidden and value is not None else value for name, value in body.items()}


def without_images(value: Any) -> Any:
    if type(value) is dict:
        if value.get("type") in IMAGE_TYPES:
            return {"type": REDACTED}
        return {name: without_images(item) for name, item in value.items()}
    return [without_images(item) for item in value] if type(value) is list else value


def _flag(name: str) -> bool:
    # Any other value hides, because a mistyped `true` must not publish prompts.
    value = os.environ.get(f"OPENINFERENCE_HIDE_{name.upper()}", "")
    return value.strip().lower() not in ("", "false", "0", "no", "off")
