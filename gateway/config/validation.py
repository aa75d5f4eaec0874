"""Checks data against the schema, and salvages what is sound so that later checks can run too."""

import copy
import re
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from gateway.config.errors import Mistakes, Place, nearest, offer
from gateway.config.schema import BackendSettings, Config

_STAND_IN = "?"
"""Replaces a bad item of a list, where removing it would shift the others. Every list takes text."""
_BACKEND_KEYS = {name for kind in BackendSettings.__subclasses__() for name in kind.model_fields}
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


def validate(data: dict[str, Any], mistakes: Mistakes) -> Config:
    """The configuration without its faulty parts, which are cut from `data` and noted."""
    while True:
        try:
            return Config.model_validate(data)
        except ValidationError as failure:
            errors = [(_place(error), error) for error in failure.errors()]
        # A misspelt key goes first, since it explains why the right one is missing.
        for place, error in sorted(errors, key=lambda item: item[1]["type"] != "extra_forbidden"):
            _note(place, error, mistakes)
            mistakes.spoil(place)
        before = copy.deepcopy(data)
        for place, error in errors:
            mistakes.spoil(_repair(data, place, error["type"]))
        if data == before:
            raise mistakes.error()


def _place(error: ErrorDetails) -> Place:
    place = error["loc"][:-1] if _is_about_key(error) else error["loc"]
    if error["type"].startswith("union_tag"):
        return (*place, "type") if isinstance(error["input"], dict) else place
    # pydantic puts a backend's type after its name.
    return (*place[:2], *place[3:]) if place[0] == "backends" else place


def _is_about_key(error: ErrorDetails) -> bool:
    return error["loc"][-1] == "[key]" and error["loc"][-2] == error["input"]


def _note(place: Place, error: ErrorDetails, mistakes: Mistakes) -> None:
    kind, context = error["type"], error.get("ctx", {})
    if kind == "extra_forbidden":
        _note_unknown(place, error["input"], mistakes)
    elif kind == "union_tag_invalid" and error["input"]["type"] is None:
        mistakes.add(place, _MESSAGES["union_tag_not_found"])
    elif kind in ("literal_error", "union_tag_invalid"):
        given = context.get("tag", error["input"])
        choices = re.findall(r"'(.+?)'", context.get("expected") or context["expected_tags"])
        mistakes.add(place, f"{mistakes.quote(place, given)} is not valid{offer(str(given), choices)}")
    elif _is_about_key(error) and place[-2] == "headers" and re.search(r"[:=]", error["input"]):
        mistakes.add_secretly(place, str(context["error"]))
    elif kind in _MESSAGES:
        mistakes.add(place, _MESSAGES[kind].format(**context))
    else:
        mistakes.add(place, f"must be {_KINDS.get(kind.partition('_')[0], 'something else')}")


def _note_unknown(place: Place, known: tuple[str, ...], mistakes: Mistakes) -> None:
    key = str(place[-1])
    word = re.split(r"[:=]", key)[0]
    meant = nearest(word, known)
    has_value = place not in mistakes.blanks
    if word == key and (meant or has_value):
        mistakes.add(place, f"unknown setting{offer(key, known)}")
    else:
        mistakes.add_secretly(place, "unknown setting")
    if meant and (*place[:-1], meant) not in mistakes.lines:
        mistakes.spoil((*place[:-1], meant))


def _repair(data: dict[str, Any], place: Place, kind: str) -> Place:
    """Take out what is faulty, and say which place that was."""
    if place == ("models",):
        data["models"] = {}
        return place
    if kind == "missing":
        place = place[:-1]
    parent: Any = data
    for depth, part in enumerate(place[:-1], 1):
        child = parent[int(part)] if isinstance(parent, list) else parent.get(part)
        if not isinstance(child, dict | list):
            # A target's bare name, a section with nothing in it, or a part that is already gone.
            place = place[:depth]
            break
        parent = child
    if kind.startswith("union_tag") and len(place) == 3:
        # Whatever its type, the settings that all backends share can be checked.
        for key in _BACKEND_KEYS - BackendSettings.model_fields.keys():
            parent.pop(key, None)
        parent["type"] = "openai"
    elif isinstance(parent, list):
        parent[int(place[-1])] = _STAND_IN
    else:
        parent.pop(place[-1], None)
    return place
