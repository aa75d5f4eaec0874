"""Reads YAML into plain data, expands its variables, and records the line of every value.

Scalars stay strings, so that a model may be called `3.10` or `no`. The schema converts them later.
"""

import os
import re
from typing import Any

import yaml

from gateway.config.errors import ErrorCollector, Location
from gateway.config.values import Unquoted

EXTENSION_PREFIX = "x-"
"""Top-level keys with this prefix are ignored, so that they can hold anchors."""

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
        if kind is yaml.ScalarNode and implicit[0]:
            return _UNQUOTED
        return super().resolve(kind, value, implicit)


def read_yaml(
    source: bytes, errors: ErrorCollector, *, needs: str = "`backends` and `models`", expands: bool = True
) -> dict[str, Any]:
    """Raises `ConfigError` if the file cannot be parsed. Other errors are only collected.

    `needs` names the required sections in messages. Without `expands`, the environment is never read.
    """
    try:
        return _Reader(errors, expands).read(_compose(source, needs))
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        errors.add_at_line((), _explain(error, source), mark.line + 1 if mark else None)
    except yaml.reader.ReaderError as error:
        line = source.count(b"\n", 0, error.position) + 1
        errors.add_at_line((), "this is not UTF-8 text, or holds a control character", line)
    raise errors.to_exception()


def _yaml_error(problem: str, mark: Any = None) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


def _explain(error: yaml.MarkedYAMLError, source: bytes) -> str:
    if type(error) is yaml.MarkedYAMLError:
        return str(error.problem)
    start = f" from line {error.context_mark.line + 1}" if error.context_mark else ""
    text = f"{error.problem} ({error.context}{start})" if error.context else str(error.problem)
    # PyYAML reads a password that starts with * or ! as an alias or a tag, and quotes it in its message.
    text = re.sub(r"'(.+?)'", lambda quoted: quoted[0] if len(quoted[1]) == 1 else "...", text)
    hint = next((f". {hint}" for sign, hint in _HINTS.items() if sign in text), "")
    number = error.problem_mark.line + 1 if error.problem_mark else 0
    failed_line = b"".join(source.splitlines()[number - 1 : number])
    if re.match(rb" *\t", failed_line):
        hint = f". Line {number} is indented with a tab. Indent with spaces, not tabs"
    elif failed_line.startswith(b"```"):
        hint = ". Remove the ``` lines, which are Markdown"
    if (at := source.find("\N{NO-BREAK SPACE}".encode())) >= 0:
        line = source.count(b"\n", 0, at) + 1
        hint += f". Line {line} has a no-break space, which YAML does not take for a space"
    return f"not valid YAML: {text}{hint}"


def _compose(source: bytes, needs: str) -> yaml.MappingNode:
    # libyaml recurses in C, so deep nesting would crash the process. The depth is checked first.
    depth = 0
    for event in yaml.parse(source, _Loader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > _MAX_DEPTH:
            raise _yaml_error("this is nested too deeply", event.start_mark)
    documents = [node for node in yaml.compose_all(source, _Loader) if node.value]
    if not documents:
        raise _yaml_error(f"the file is empty. It needs {needs}")
    if len(documents) > 1:
        problem = "a second YAML document starts here, and there can be one only"
        raise _yaml_error(problem, documents[1].start_mark)
    if not isinstance(root := documents[0], yaml.MappingNode):
        raise _yaml_error(f"the file must be a mapping, with {needs}", root.start_mark)
    return root


def _miswritten_variable(text: str, loc: Location) -> str | None:
    """The name in LiteLLM's `os.environ/NAME` or a shell's `$NAME`, which would be used as literal text."""
    if match := re.fullmatch(r"(?:Bearer )?os\.environ/(\w+)", text.strip()):
        return match[1]
    # A real secret may start with $, so this form counts only if such a variable exists.
    is_secret = (
        loc[-1] in ("api_key", "key", "database") or loc[-2:] == ("database", "url") or "key" in loc[2:3]
    )
    return text[1:] if is_secret and text.startswith("$") and text[1:] in os.environ else None


def _line(node: yaml.Node) -> int:
    return node.start_mark.line + 1


class _Reader:
    def __init__(self, errors: ErrorCollector, expands: bool) -> None:
        self._errors = errors
        self._expands = expands
        self._values_left = _MAX_VALUES

    def read(self, root: yaml.MappingNode) -> dict[str, Any]:
        return {
            name: self._value(value, (name,), key)
            for name, (key, value) in self._entries(root, (), 0).items()
            if not name.startswith(EXTENSION_PREFIX)
        }

    def _value(self, node: yaml.Node, loc: Location, start: yaml.Node) -> Any:
        self._count_node(node, len(loc))
        self._errors.lines[loc] = _line(start)
        if node.tag not in _TAGS:
            self._refuse(loc, "YAML tags are not supported. A value that starts with ! needs quotes")
            return None
        if isinstance(node, yaml.MappingNode):
            entries = self._entries(node, loc, len(loc))
            return {name: self._value(value, (*loc, name), key) for name, (key, value) in entries.items()}
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, (*loc, index), item) for index, item in enumerate(node.value)]
        quoted = node.tag == f"{_STANDARD}str"
        if not quoted and node.value in _NULLS:
            if not node.value:
                self._errors.blanks.add(loc)
            return None
        if self._expands and (name := _miswritten_variable(node.value, loc)):
            self._refuse(loc, f"to read an environment variable, write ${{{name}}}")
            return None
        text = self._expand(node.value, loc) if self._expands and "${" in node.value else node.value
        return text if quoted or text is None else Unquoted(text)

    def _entries(self, node: yaml.Node, loc: Location, depth: int) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        """A mapping's entries, including those merged with `<<`. Its own keys take precedence."""
        self._count_node(node, depth)
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, value in node.value:
            self._count_node(key, depth)
            if not isinstance(key, yaml.ScalarNode) or "${" in key.value:
                self._errors.add_at_line(loc, "a key must be plain text, without variables", _line(key))
            elif key.value == "<<" and key.tag == _UNQUOTED:
                for other in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if isinstance(other, yaml.MappingNode):
                        merged = self._entries(other, loc, depth + 1) | merged
                    else:
                        self._errors.add_at_line(loc, "<< can merge only mappings", _line(key))
            elif key.value in own:
                message = f"is repeated. It is also on line {_line(own[key.value][0])}"
                self._errors.add_at_line((*loc, key.value), message, _line(key))
            else:
                own[key.value] = (key, value)
        return merged | own

    def _count_node(self, node: yaml.Node, depth: int) -> None:
        """Bound the expanded size, since aliases can make a small file expand without end."""
        self._values_left -= 1 + len(node.value) // _CHARACTERS_PER_VALUE
        if self._values_left < 0 or depth > _MAX_DEPTH:
            problem = "the file is too large or too deep once its aliases are expanded"
            raise _yaml_error(problem, node.start_mark)

    def _expand(self, text: str, loc: Location) -> str | None:
        self._errors.unexpanded[loc] = re.sub(r":-[^}]*", "", text)
        whole = _VARIABLE.fullmatch(text)
        if whole and whole["default"] in _NULLS and not os.environ.get(whole["name"]):
            return None
        problems = []

        def replace(match: re.Match[str]) -> str:
            name, default = match["name"], match["default"]
            if match[0] == "$${":
                return "${"
            if name is None:
                problems.append("a variable is written ${NAME} or ${NAME:-default}, and a literal ${ as $${")
            elif default is None and name not in os.environ:
                problems.append(f"the environment variable {name} is not set")
            return os.environ.get(name or "") or default or ""

        expanded = _VARIABLE.sub(replace, text)
        if problems:
            self._refuse(loc, *problems)
        return None if problems else expanded

    def _refuse(self, loc: Location, *messages: str) -> None:
        for message in messages:
            self._errors.add(loc, message)
        self._errors.suppress(loc)
