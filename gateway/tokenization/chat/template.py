"""A compiled chat template."""

from functools import cache
from typing import Any, NamedTuple

from jinja2 import TemplateError, TemplateSyntaxError

from gateway.core.errors import SetupError
from gateway.tokenization.budget import OverBudgetError
from gateway.tokenization.chat import sandbox
from gateway.tokenization.chat.request import refused_by

_BASE_SECONDS = 0.5
_SECONDS_PER_MESSAGE = 0.001
_MAX_SECONDS = 10.0


class ChatTemplate:
    def __init__(self, source: str, named_tokens: dict[str, str], tokenizer_adds_bos: bool) -> None:
        self.source = source
        self.named_tokens = named_tokens
        self.tokenizer_adds_bos = tokenizer_adds_bos
        self.analysis = cache(lambda analyse: analyse(self))
        """Calls a function on this template once, and remembers the result."""
        try:
            self._render = sandbox.compile_template(source)
        except TemplateSyntaxError as error:
            raise SetupError(f"line {error.lineno} of the chat template: {error.message}") from error
        except (SyntaxError, RecursionError) as error:
            raise SetupError(f"the chat template cannot be compiled: {error}") from error

    def render(self, variables: dict[str, Any]) -> str:
        seconds = min(_BASE_SECONDS + _SECONDS_PER_MESSAGE * len(variables["messages"]), _MAX_SECONDS)
        try:
            return self._render(variables, seconds)
        except OverBudgetError:
            raise
        except Exception as error:  # A template is a program, and can fail in any way that Python can.
            cause = str(error) if isinstance(error, TemplateError) else f"{type(error).__name__}: {error}"
            raise refused_by("The chat template", cause) from None


class ChatTemplates(NamedTuple):
    default: ChatTemplate
    tool_use: ChatTemplate
    """For requests with tools. For most models it is the same as `default`."""
