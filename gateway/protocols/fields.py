"""Typed access to a client's JSON, with errors that name the path of the field."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, TypeVar

from gateway.core.errors import GatewayError, invalid_request, unsupported
from gateway.protocols.values import Json
from gateway.wire.json_object import JsonObject

Choice = TypeVar("Choice", bound=str)
T = TypeVar("T")


class Fields:
    """One object of a request. A field that is null counts as absent."""

    def __init__(self, values: Json | JsonObject, path: str = "") -> None:
        self.get = values.get
        """A field's value, unchecked."""
        self._path = path

    def path(self, name: str) -> str:
        return f"{self._path}.{name}" if self._path else name

    def text(self, name: str) -> str | None:
        return self._optional(name, str, "a string")

    def required_text(self, name: str) -> str:
        value = self.get(name)
        if type(value) is str:
            return value
        raise self.invalid(name, "a string")

    def texts(self, name: str) -> list[str]:
        value = self.get(name)
        if value is None or (type(value) is list and all(type(item) is str for item in value)):
            return value or []
        raise self.invalid(name, "a list of strings")

    def text_or_texts(self, name: str) -> list[str]:
        value = self.get(name)
        return [value] if isinstance(value, str) else self.texts(name)

    def one_of(self, name: str, choices: Collection[Choice]) -> Choice:
        value = self.get(name)
        for choice in choices:
            if value == choice:
                return choice
        raise self.invalid(name, f"one of {', '.join(choices)}")

    def flag(self, name: str) -> bool | None:
        return self._optional(name, bool, "true or false")

    def integer(self, name: str) -> int | None:
        value = self.get(name)
        if value is None or type(value) is int:
            return value
        if type(value) is float and value.is_integer():
            return int(value)
        raise self.invalid(name, "an integer")

    def number(self, name: str) -> float | None:
        value = self.get(name)
        if value is None or type(value) is float or type(value) is int:
            return value
        raise self.invalid(name, "a number")

    def mapping(self, name: str) -> Json | None:
        """An object that is passed on without being read, such as a schema."""
        return self._optional(name, dict, "an object")

    def required_mapping(self, name: str) -> Json:
        value = self.mapping(name)
        if value is None:
            raise self.invalid(name, "an object")
        return value

    def child(self, name: str) -> Fields | None:
        value = self.mapping(name)
        return None if value is None else Fields(value, self.path(name))

    def required_child(self, name: str) -> Fields:
        return Fields(self.required_mapping(name), self.path(name))

    def children(self, name: str, expected: str = "a list of objects") -> list[Fields]:
        """The objects in a list field. An absent field gives an empty list."""
        path = self.path(name)
        children = []
        for index, value in enumerate(self._optional(name, list, expected) or ()):
            if type(value) is not dict:
                raise self.invalid(f"{name}[{index}]", "an object")
            children.append(Fields(value, f"{path}[{index}]"))
        return children

    def refuse(self, defaults: Mapping[str, Collection[Any]]) -> None:
        """Raise `unsupported` if one of these fields is set to anything but its listed defaults."""
        for name, values in defaults.items():
            value = self.get(name)
            if value is not None and value not in values:
                raise self.unsupported(name)

    def invalid(self, name: str, expected: str) -> GatewayError:
        path = self.path(name)
        return invalid_request(f"{path} must be {expected}.", path)

    def unsupported(self, name: str, advice: str = "") -> GatewayError:
        """For a field named `type`, the message also quotes its value."""
        path = self.path(name)
        subject = f"{path} {str(self.get(name))[:80]!r}" if name == "type" else path
        message = f"{subject} cannot be translated for this model's backend. {advice}"
        return unsupported(message.rstrip(), path)

    def _optional(self, name: str, kind: type[T], expected: str) -> T | None:
        value = self.get(name)
        if value is None or type(value) is kind:
            return value
        raise self.invalid(name, expected)
