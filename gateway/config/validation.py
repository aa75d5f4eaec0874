"""Validates data against the schema, and removes invalid parts so that later checks can still run."""

import copy
import re
from typing import Any, TypeVar, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from gateway.config.errors import ErrorCollector, Location, closest_match, suggestion
from gateway.config.schema import AnyBackendSettings, BackendSettings, Config, Settings

S = TypeVar("S", bound=Settings)

_PLACEHOLDER = "?"
"""Replaces an invalid list item, since removing it would change the other items' indexes."""
_BACKEND_KEYS = {name for kind in get_args(get_args(AnyBackendSettings)[0]) for name in kind.model_fields}
_MESSAGES = {
    "missing": "is required",
    "union_tag_not_found": "a backend needs a type, such as `type: vllm`",
    "too_short": "must not be empty",
    "greater_than": "must be more than {gt:g}",
    "greater_than_equal": "must be at least {ge:g}",
    "less_than": "is too large",
    "less_than_equal": "must be at most {le:g}",
    "value_error": "{error}",
}
_KINDS = {
    "int": "a whole number",
    "float": "a number",
    "finite": "a finite number",
    "bool": "true or false",
    "string": "text",
    "path": "a file's path",
    "list": "a list, such as [a, b]",
    "dict": "a mapping of names to values",
    "model": "a mapping of settings",
}


def validate(data: dict[str, Any], errors: ErrorCollector) -> Config:
    """Record each invalid part and remove it from `data`, until what is left is valid."""
    while True:
        try:
            return Config.model_validate(data)
        except ValidationError as failure:
            found = [(_location(error), error) for error in failure.errors()]
        _report_all(found, errors)
        before = copy.deepcopy(data)
        for loc, error in found:
            errors.suppress(_remove_invalid(data, loc, error["type"]))
        if data == before:
            raise errors.to_exception()


def validate_section(kind: type[S], data: dict[str, Any], errors: ErrorCollector) -> S | None:
    """For a part of the schema on its own, as the admin API takes it. None if it has errors."""
    try:
        return kind.model_validate(data)
    except ValidationError as failure:
        _report_all([(_location(error), error) for error in failure.errors()], errors)
        return None


def _report_all(found: list[tuple[Location, ErrorDetails]], errors: ErrorCollector) -> None:
    # A misspelt key goes first, since it explains why the right one is missing.
    for loc, error in sorted(found, key=lambda item: item[1]["type"] != "extra_forbidden"):
        _report(loc, error, errors)
        errors.suppress(loc)


def _location(error: ErrorDetails) -> Location:
    loc = error["loc"][:-1] if _is_about_key(error) else error["loc"]
    if error["type"].startswith("union_tag"):
        return (*loc, "type") if isinstance(error["input"], dict) else loc
    # pydantic puts a backend's type after its name.
    return (*loc[:2], *loc[3:]) if loc[0] == "backends" else loc


def _is_about_key(error: ErrorDetails) -> bool:
    return error["loc"][-1] == "[key]" and error["loc"][-2] == error["input"]


def _report(loc: Location, error: ErrorDetails, errors: ErrorCollector) -> None:
    kind, context = error["type"], error.get("ctx", {})
    if kind == "extra_forbidden":
        _report_unknown(loc, error["input"], errors)
    elif kind == "union_tag_invalid" and error["input"]["type"] is None:
        errors.add(loc, _MESSAGES["union_tag_not_found"])
    elif kind in ("literal_error", "union_tag_invalid"):
        given = context.get("tag", error["input"])
        choices = re.findall(r"'(.+?)'", context.get("expected") or context["expected_tags"])
        errors.add(loc, f"{errors.quote(loc, given)} is not valid{suggestion(str(given), choices)}")
    elif _is_about_key(error) and loc[-2] == "headers" and re.search(r"[:=]", error["input"]):
        errors.add_redacted(loc, str(context["error"]))
    elif kind in _MESSAGES:
        errors.add(loc, _MESSAGES[kind].format(**context))
    else:
        errors.add(loc, f"must be {_KINDS.get(kind.partition('_')[0], 'something else')}")


def _report_unknown(loc: Location, known: tuple[str, ...], errors: ErrorCollector) -> None:
    key = str(loc[-1])
    word = re.split(r"[:=]", key)[0]
    meant = closest_match(word, known)
    has_value = loc not in errors.blanks
    if word == key and (meant or has_value):
        errors.add(loc, f"unknown setting{suggestion(key, known)}")
    else:
        errors.add_redacted(loc, "unknown setting")
    if meant and (*loc[:-1], meant) not in errors.lines:
        errors.suppress((*loc[:-1], meant))


def _remove_invalid(data: dict[str, Any], loc: Location, kind: str) -> Location:
    """Remove an invalid value from `data`, and return the location that was removed."""
    if loc == ("models",):
        data["models"] = {}
        return loc
    if kind == "missing":
        loc = loc[:-1]
    parent: Any = data
    for depth, part in enumerate(loc[:-1], 1):
        child = parent[int(part)] if isinstance(parent, list) else parent.get(part)
        if not isinstance(child, dict | list):
            # This is a target written as a name, an empty section, or a part that was already removed.
            loc = loc[:depth]
            break
        parent = child
    if kind.startswith("union_tag") and len(loc) == 3:
        # The type is invalid. Substitute one, so that the settings common to all types are checked.
        for key in _BACKEND_KEYS - BackendSettings.model_fields.keys():
            parent.pop(key, None)
        parent["type"] = "openai"
    elif isinstance(parent, list):
        parent[int(loc[-1])] = _PLACEHOLDER
    else:
        parent.pop(loc[-1], None)
    return loc
