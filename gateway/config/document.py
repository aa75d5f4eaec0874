"""YAML as plain data, with its variables expanded and the line of every value kept.

Scalars stay text, so that a model may be called `3.10` or `no`: each setting converts its own.
"""

import os
import re
from typing import Any

import yaml

from gateway.config.errors import Mistakes, Place
from gateway.config.values import Unquoted

EXTENSION_PREFIX = "x-"
"""Top-level keys that start so are ignored. They are a place for anchors."""

_MAX_DEPTH = 40
_MAX_VALUES = 500_000
_CHARACTERS_PER_VALUE = 64
_STANDARD = "tag:yaml.org,2002:"
_UNQUOTED = f"{_STANDARD}unquoted"
_TAGS = {_STANDARD + name for name in ("unquoted", "str", "int", "float", "bool", "null", "map", "seq")}
_NULLS = ("", "~", "null", "Null", "NULL")
_VARIABLE = re.compile(r"\$\$\{|\$\{(?:(?P<name>[A-Za-z_]\w*)(?::-(?P<default>(?:(?!\$\{)[^}])*))?\})?")
_HINTS = {
    "flow": 'Inside {...} or [...], a variable needs quotes: "${NAME}"',
    "alias": "A value or pattern that starts with * needs quotes",
    "next token": "Indent with spaces, not tabs, and quote a value that starts with @, % or `",
    "tab character": "Indent with spaces, not tabs",
    "not allowed in this context": "Check the indentation, and quote a value that holds ': '",
}


class _Loader(getattr(yaml, "CBaseLoader", yaml.BaseLoader)):  # type: ignore[misc]
    def resolve(self, kind: type[yaml.Node], value: str | None, implicit: Any) -> Any:
        return (
            _UNQUOTED if kind is yaml.ScalarNode and implicit[0] else super().resolve(kind, value, implicit)
        )


def read_document(source: bytes, mistakes: Mistakes) -> dict[str, Any]:
    """Raises a `ConfigError` when nothing can be read. Lesser mistakes are only collected."""
    try:
        return _Reader(mistakes).read(_compose(source))
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        mistakes.note((), _explain(error, source), mark.line + 1 if mark else None)
    except yaml.reader.ReaderError as error:
        line = source.count(b"\n", 0, error.position) + 1
        mistakes.note((), "this is not UTF-8 text, or holds a control character", line)
    raise mistakes.error()


def _refusal(problem: str, mark: Any = None) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


def _explain(error: yaml.MarkedYAMLError, source: bytes) -> str:
    if type(error) is yaml.MarkedYAMLError:
        return str(error.problem)
    start = f" from line {error.context_mark.line + 1}" if error.context_mark else ""
    text = f"{error.problem} ({error.context}{start})" if error.context else str(error.problem)
    # PyYAML quotes aliases and tags, which is how it reads a password that starts with * or !.
    text = re.sub(r"'(.+?)'", lambda quoted: quoted[0] if len(quoted[1]) == 1 else "...", text)
    hint = next((f". {hint}" for sign, hint in _HINTS.items() if sign in text), "")
    if (at := source.find("\N{NO-BREAK SPACE}".encode())) >= 0:
        line = source.count(b"\n", 0, at) + 1
        hint += f". Line {line} has a no-break space, which YAML does not take for a space"
    return f"not valid YAML: {text}{hint}"


def _compose(source: bytes) -> yaml.MappingNode:
    # libyaml composes by recursion in C, where too much nesting would end the process.
    depth = 0
    for event in yaml.parse(source, _Loader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > _MAX_DEPTH:
            raise _refusal("this is nested too deeply", event.start_mark)
    documents = [node for node in yaml.compose_all(source, _Loader) if node.value]
    if not documents:
        raise _refusal("the file is empty. It needs `backends` and `models`")
    if len(documents) > 1:
        raise _refusal(
            "a second YAML document starts here, and there can be one only", documents[1].start_mark
        )
    if not isinstance(root := documents[0], yaml.MappingNode):
        raise _refusal("the file must be a mapping, with `backends` and `models`", root.start_mark)
    return root


def _line(node: yaml.Node) -> int:
    return node.start_mark.line + 1


class _Reader:
    def __init__(self, mistakes: Mistakes) -> None:
        self._mistakes = mistakes
        self._allowance = _MAX_VALUES

    def read(self, root: yaml.MappingNode) -> dict[str, Any]:
        return {
            name: self._value(value, (name,), key)
            for name, (key, value) in self._entries(root, (), 0).items()
            if not name.startswith(EXTENSION_PREFIX)
        }

    def _value(self, node: yaml.Node, place: Place, start: yaml.Node) -> Any:
        self._spend(node, len(place))
        self._mistakes.lines[place] = _line(start)
        if node.tag not in _TAGS:
            self._refuse(place, "YAML tags are not supported. A value that starts with ! needs quotes")
            return None
        if isinstance(node, yaml.MappingNode):
            entries = self._entries(node, place, len(place))
            return {name: self._value(value, (*place, name), key) for name, (key, value) in entries.items()}
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, (*place, index), item) for index, item in enumerate(node.value)]
        quoted = node.tag == f"{_STANDARD}str"
        if not quoted and node.value in _NULLS:
            if not node.value:
                self._mistakes.blanks.add(place)
            return None
        text = self._expand(node.value, place) if "${" in node.value else node.value
        return text if quoted or text is None else Unquoted(text)

    def _entries(self, node: yaml.Node, place: Place, depth: int) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        """A mapping's own keys, over those that it merges in with `<<`."""
        self._spend(node, depth)
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, value in node.value:
            self._spend(key, depth)
            if not isinstance(key, yaml.ScalarNode) or "${" in key.value:
                self._mistakes.note(place, "a key must be plain text, without variables", _line(key))
            elif key.value == "<<" and key.tag == _UNQUOTED:
                for other in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if isinstance(other, yaml.MappingNode):
                        merged = self._entries(other, place, depth + 1) | merged
                    else:
                        self._mistakes.note(place, "<< can merge only mappings", _line(key))
            elif key.value in own:
                message = f"is repeated. It is also on line {_line(own[key.value][0])}"
                self._mistakes.note((*place, key.value), message, _line(key))
            else:
                own[key.value] = (key, value)
        return merged | own

    def _spend(self, node: yaml.Node, depth: int) -> None:
        """Aliases can make a small file expand without end."""
        self._allowance -= 1 + len(node.value) // _CHARACTERS_PER_VALUE
        if self._allowance < 0 or depth > _MAX_DEPTH:
            raise _refusal("the file is too large or too deep once its aliases are expanded", node.start_mark)

    def _expand(self, text: str, place: Place) -> str | None:
        self._mistakes.written[place] = re.sub(r":-[^}]*", "", text)
        whole = _VARIABLE.fullmatch(text)
        if whole and whole["default"] in _NULLS and not os.environ.get(whole["name"]):
            return None
        faults = []

        def replace(match: re.Match[str]) -> str:
            name, default = match["name"], match["default"]
            if match[0] == "$${":
                return "${"
            if name is None:
                faults.append("a variable is written ${NAME} or ${NAME:-default}, and a literal ${ as $${")
            elif default is None and name not in os.environ:
                faults.append(f"the environment variable {name} is not set")
            return os.environ.get(name or "") or default or ""

        expanded = _VARIABLE.sub(replace, text)
        if faults:
            self._refuse(place, *faults)
        return None if faults else expanded

    def _refuse(self, place: Place, *messages: str) -> None:
        for message in messages:
            self._mistakes.add(place, message)
        self._mistakes.spoil(place)
