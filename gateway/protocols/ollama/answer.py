"""What Ollama's chat and generate routes share."""

from typing import Any

import msgspec
from msgspec import Struct

from gateway.core.chat import FinishReason
from gateway.core.usage import Usage
from gateway.protocols.answers import Count
from gateway.protocols.errors import error_from_json

NEVER_CUT = {"truncate": False, "shift": False}
"""Without these, Ollama drops the start of a prompt that does not fit, and answers 200."""

MAX_TOKENS_PATHS = (("options", "num_predict"),)


class _Function(Struct, gc=False):
    name: str
    arguments: dict[str, Any] | None = None


class _Call(Struct, gc=False):
    function: _Function
    id: str | None = None


class _Message(Struct, gc=False):
    content: str | None = None
    thinking: str | None = None
    tool_calls: list[_Call] | None = None


class Line(Struct, gc=False):
    """One line of a stream, or a whole plain answer."""

    model: str | None = None
    message: _Message | None = None
    response: str = ""
    done: bool = False
    done_reason: str | None = None
    prompt_eval_count: Count | None = None
    eval_count: Count = 0
    error: Any = None

    def finish(self) -> FinishReason:
        return "length" if self.done_reason == "length" else "stop"

    def usage(self) -> Usage:
        return Usage(self.prompt_eval_count, self.eval_count)


_decode = msgspec.json.Decoder(Line).decode


def read_line(data: bytes) -> Line:
    line = _decode(data)
    if line.error:
        raise error_from_json({"error": line.error})
    return line
