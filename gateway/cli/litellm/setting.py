"""One value of LiteLLM's file, with its place and what became of it."""

import re
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NoReturn

import yaml
from pydantic import SecretStr, TypeAdapter, ValidationError

from gateway.config.errors import ConfigError, Location, format_location
from gateway.config.values import Unquoted
from gateway.core.text import printable

# LiteLLM does not expand ${NAME}, but files that pass through envsubst have it.
_VARIABLE = re.compile(r"(?P<prefix>Bearer )?(?:os\.environ/(?P<name>.*)|\$\{(?P<braced>\w+)\})", re.DOTALL)
_TYPED_TAGS = tuple(f"tag:yaml.org,2002:{name}" for name in ("bool", "int", "float"))
_adapter = cache(TypeAdapter)


@dataclass(eq=False)
class Setting:
    """A setting that is absent or empty is false, so `a or b` picks the first that is set."""

    file: str
    line: int | None
    loc: Location
    content: "str | list[Setting] | dict[str, Setting] | None" = field(default=None, repr=False)
    is_read: bool = False
    """A scalar was carried over. A list or mapping was looked into, and its children tell the rest."""
    reason: str | None = None
    """Why all of it was left out."""
    differences: list[str] = field(default_factory=list)
    """How the gateway treats it otherwise than LiteLLM does."""

    def __bool__(self) -> bool:
        return bool(self.content)

    def __getitem__(self, key: str) -> "Setting":
        child = self.entries().get(key)
        if child is None:
            return Setting(self.file, self.line, (*self.loc, key))
        child.is_read |= not child
        return child

    def __contains__(self, key: str) -> bool:
        """This does not count as looking into it."""
        return isinstance(self.content, dict) and bool(self.content.get(key))

    @property
    def place(self) -> str:
        where = f"{self.file}:{self.line}" if self.line else self.file
        return printable(f"{where}: {format_location(self.loc)}" if self.loc else where)

    @property
    def children(self) -> "list[Setting]":
        if isinstance(self.content, dict):
            return list(self.content.values())
        return self.content if isinstance(self.content, list) else []

    @property
    def is_variable(self) -> bool:
        return isinstance(self.content, str) and ("os.environ/" in self.content or "${" in self.content)

    def entries(self) -> "dict[str, Setting]":
        if self and not isinstance(self.content, dict):
            self.fail("must be a mapping of settings")
        self.is_read = True
        return self.content if isinstance(self.content, dict) else {}

    def items(self) -> "list[Setting]":
        """A single text counts as a list of one."""
        if isinstance(self.content, str) and self:
            return [self]
        if self and not isinstance(self.content, list):
            self.fail("must be a list, whose items each start with '- '")
        self.is_read = True
        return self.children

    def peek(self) -> str:
        """Its text, without counting it as carried over."""
        return self.content.strip() if isinstance(self.content, str) else ""

    def take(self, kind: Any = str) -> Any:
        """Its value as the gateway's file has it, or None. `kind` is the type of the setting it goes to."""
        if variable := _VARIABLE.fullmatch(self.peek()):
            name = variable["braced"] or variable["name"]
            if not (name.isascii() and name.isidentifier()):
                self.fail("a variable's name may hold only letters, digits and _")
            self.is_read = True
            return f"{variable['prefix'] or ''}${{{name}}}"
        value = self._validated(kind)
        return value.replace("${", "$${") if isinstance(value, str) else value

    def take_literal(self, kind: Any = str) -> Any:
        """For a value that the import computes with. A variable is left out, and gives None."""
        if self.is_variable:
            self.leave_out("The import needs its value, and reads no variables. Write the value here.")
            return None
        return self._validated(kind)

    def take_json(self) -> Any:
        """All of it, with the types that LiteLLM's YAML 1.1 gives."""
        if isinstance(self.content, dict):
            return {key: child.take_json() for key, child in self.entries().items()}
        if isinstance(self.content, list):
            return [child.take_json() for child in self.items()]
        self.is_read = True
        if isinstance(self.content, Unquoted) and _implicit_tag(self.content) in _TYPED_TAGS:
            try:
                return yaml.safe_load(self.content)
            except ValueError:
                self.fail("is not a valid number")
        return self.take() if self else self.content

    def leave_out(self, reason: str) -> None:
        self.reason = reason

    def note(self, difference: str) -> None:
        if difference not in self.differences:
            self.differences.append(difference)

    def required(self) -> "Setting":
        return self or self.fail("is required")

    def check_key(self, kind: Any) -> str | None:
        """Its key, if that is a valid `kind`. Otherwise it is left out."""
        try:
            key: str = _adapter(kind).validate_python(self.loc[-1])
        except ValidationError as error:
            self.leave_out(f"Its name {_problem(error)}.")
            return None
        return key

    def fail(self, message: str) -> NoReturn:
        raise ConfigError(f"{self.place}: {message}.") from None

    def _validated(self, kind: Any) -> Any:
        if not self:
            return None
        if not isinstance(self.content, str):
            self.fail("must be one value, not a list or a mapping")
        try:
            value = _adapter(kind).validate_python(str(self.content))
        except ValidationError as error:
            self.fail(_problem(error))
        self.is_read = True
        return value.get_secret_value() if isinstance(value, SecretStr) else value


def _implicit_tag(text: str) -> Any:
    return yaml.resolver.Resolver().resolve(yaml.ScalarNode, text, (True, False))  # type: ignore[no-untyped-call]


def _problem(error: ValidationError) -> str:
    """pydantic's message without the value, which may be a secret."""
    message = error.errors()[0]["msg"].removeprefix("Value error, ").replace("Input should", "must")
    return message.partition(", unable to")[0]
