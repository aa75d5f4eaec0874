"""Reshapes JSON Schemas for models that accept only part of the standard."""

import re
from collections.abc import Callable, Container
from typing import Any

from gateway.protocols.values import Json, object_text

UNICODE_CLASS = re.compile(r"\\[pP]\{|\(\?<[A-Za-z]|\\k<|\\u\{")
"""What JavaScript's regular expressions have and Python's lack. OpenAI checks patterns with Python's."""
LOOKAROUND = re.compile(r"\(\?<?[=!]")

_COMBINATORS = ("anyOf", "oneOf", "allOf")
_HOLD_SCHEMAS = {*_COMBINATORS, "items", "prefixItems", "additionalProperties", "propertyNames", "contains"}
_HOLD_SCHEMAS |= {"not", "if", "then", "else"}
_HOLD_NAMED_SCHEMAS = {"properties", "patternProperties", "$defs", "definitions", "dependentSchemas"}

_CLAUDE_FORMATS = (
    "date-time",
    "time",
    "date",
    "duration",
    "email",
    "hostname",
    "uri",
    "ipv4",
    "ipv6",
    "uuid",
)
_CLAUDE_KEYWORDS = {"$defs", "definitions", "anyOf", "allOf", "type", "description", "title"}
_CLAUDE_KEYWORDS |= {"properties", "required", "additionalProperties", "items"}


def without_patterns(schema: Any, refused: re.Pattern[str]) -> Any:
    def change(node: Json) -> Json:
        if refused.search(str(node.get("pattern"))):
            del node["pattern"]
        if isinstance(named := node.get("patternProperties"), dict):
            node["patternProperties"] = {key: each for key, each in named.items() if not refused.search(key)}
        return node

    return _map(schema, change, _HOLD_SCHEMAS | _HOLD_NAMED_SCHEMAS)


def with_object_root(schema: Any) -> Any:
    """A tool's arguments must be one object. Alternatives at the root are merged, and then described."""
    if not isinstance(schema, dict) or not any(isinstance(schema.get(name), list) for name in _COMBINATORS):
        return schema
    root = {name: value for name, value in schema.items() if name not in _COMBINATORS}
    variants: dict[str, dict[str, Any]] = {name: {"": each} for name, each in _properties(root).items()}
    required, notes = _required(root), [root.get("description")]
    for combinator in filter(lambda name: isinstance(schema.get(name), list), _COMBINATORS):
        # Each definition counts once, however many branches refer to it.
        resolved = (_resolved(branch, schema) for branch in schema[combinator])
        branches = list({id(branch): branch for branch in resolved}.values())
        for name, each in (pair for branch in branches for pair in _properties(branch).items()):
            if name not in _properties(root):
                variants.setdefault(name, {})[object_text(each)] = each
        lists = list(map(_required, branches))
        if combinator == "allOf":
            required += [name for names in lists for name in names]
        elif lists:
            required += _common(lists)
            groups = (", ".join(_required(each) or _properties(each)) for each in branches)
            notes.append(f"The arguments follow one of these groups: {'; '.join(f'({g})' for g in groups)}.")
    root["properties"] = {name: _any_of(list(found.values())) for name, found in variants.items()}
    if required:
        root["required"] = list(dict.fromkeys(required))
    if description := "\n\n".join(str(note) for note in notes if note):
        root["description"] = description
    return root | {"type": "object"}


def for_claude(schema: Any) -> Any:
    """As the `anthropic` SDK reshapes a schema: what Claude cannot enforce is described instead."""
    return _map(schema, _node_for_claude, _CLAUDE_KEYWORDS | {"oneOf"})


def _node_for_claude(node: Json) -> Json:
    if "$ref" in node:
        return {name: node[name] for name in ("$defs", "definitions", "$ref", "description") if name in node}
    if "oneOf" in node and "anyOf" not in node:
        node["anyOf"] = node.pop("oneOf")
    kept = {name: node.pop(name) for name, value in list(node.items()) if _claude_enforces(name, value)}
    if not kept.keys().isdisjoint(("enum", "const")) or ("properties" not in kept and "anyOf" in kept):
        kept.pop("type", None)
    if "properties" in kept or kept.get("type") == "object":
        kept["additionalProperties"] = False
    if node:
        rest = "{" + ", ".join(f"{name}: {value}" for name, value in node.items()) + "}"
        kept["description"] = f"{kept['description']}\n\n{rest}" if "description" in kept else rest
    return kept


def _claude_enforces(keyword: str, value: Any) -> bool:
    match keyword:
        case "enum":
            return isinstance(value, list) and not any(isinstance(each, dict | list) for each in value)
        case "const":
            return not isinstance(value, dict | list)
        case "format":
            return value in _CLAUDE_FORMATS
        case "minItems":
            return value in (0, 1)
    return keyword in _CLAUDE_KEYWORDS


def _map(schema: Any, change: Callable[[Json], Json], within: Container[str]) -> Any:
    """Change a copy of each schema under the keywords `within`, the innermost first."""
    if isinstance(schema, list):
        return [_map(each, change, within) for each in schema]
    if not isinstance(schema, dict):
        return schema
    node = dict(schema)
    for keyword, value in schema.items():
        if keyword in within and keyword in _HOLD_SCHEMAS:
            node[keyword] = _map(value, change, within)
        elif keyword in within and keyword in _HOLD_NAMED_SCHEMAS and isinstance(value, dict):
            node[keyword] = {name: _map(each, change, within) for name, each in value.items()}
    return change(node)


def _resolved(branch: Any, root: Json) -> Json:
    if not isinstance(branch, dict):
        return {}
    match str(branch.get("$ref")).split("/"):
        case ["#", section, name] if isinstance(named := root.get(section), dict):
            return named[name] if isinstance(named.get(name), dict) else {}
    return branch


def _properties(schema: Json) -> Json:
    return found if isinstance(found := schema.get("properties"), dict) else {}


def _required(schema: Json) -> list[str]:
    return list(map(str, found)) if isinstance(found := schema.get("required"), list) else []


def _common(lists: list[list[str]]) -> list[str]:
    in_all = set(lists[0]).intersection(*lists)
    return [name for name in lists[0] if name in in_all]


def _any_of(schemas: list[Any]) -> Any:
    return schemas[0] if len(schemas) == 1 else {"anyOf": schemas}
