"""The file's JSON Schema, for editors. It also allows variables and nulls, as the loader does."""

import ast
import inspect
import re
import sys
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

from gateway.config.schema import Config, Settings
from gateway.config.yaml_reader import EXTENSION_PREFIX

_Schema = dict[str, Any]

_VARIABLE = r"\$\{[A-Za-z_]"
_NUMBER = r"^[-+]?[\d_.]+([eE][-+]?\d+)?$"
_BOOLEAN = r"^([Tt]rue|TRUE|[Ff]alse|FALSE|[Yy]es|YES|[Nn]o|NO|[Oo]n|ON|[Oo]ff|OFF|[01YyNnTtFf])$"
_TEXT = ["string", "number", "boolean"]


def json_schema() -> _Schema:
    root = Config.model_json_schema()
    classes = {cls.__name__: cls for cls in _subclasses(Settings)}
    descriptions = _descriptions(classes.values())
    for name, section in (("Config", root), *root["$defs"].items()):
        section.pop("description", None)
        for key, setting in section["properties"].items():
            owner = next(cls for cls in classes[name].__mro__ if (cls.__name__, key) in descriptions)
            setting["description"] = descriptions[owner.__name__, key]
            setting.pop("title", None)
            _loosen(setting)
            if key not in section.get("required", ()):
                _allow_null(setting)
    for shortened in ("TargetSettings", "DatabaseSettings"):
        root["$defs"][shortened]["type"] = ["object", *_TEXT]
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **root,
        "title": "Token Gateway configuration",
        "patternProperties": {f"^{EXTENSION_PREFIX}": {"description": "Ignored: a place for YAML anchors."}},
    }


def _subclasses(base: type[Settings]) -> Iterator[type[Settings]]:
    for cls in base.__subclasses__():
        yield cls
        yield from _subclasses(cls)


def _descriptions(classes: Iterable[type]) -> dict[tuple[str, str], str]:
    """Each setting's docstring. pydantic's `use_attribute_docstrings` would add 50 ms to every start."""
    return {
        (cls.name, ast.unparse(setting.target)): " ".join(ast.literal_eval(following.value).split())
        for module in {cls.__module__ for cls in classes}
        for cls in ast.parse(inspect.getsource(sys.modules[module])).body
        if isinstance(cls, ast.ClassDef)
        for setting, following in pairwise(cls.body)
        if isinstance(setting, ast.AnnAssign) and isinstance(following, ast.Expr)
    }


def _loosen(node: _Schema) -> None:
    """Allow a variable in any scalar, a choice in any letter case, and numbers and text for each other."""
    kind = node.get("type")
    if "oneOf" in node:
        # With a variable as its type, a backend fits several alternatives.
        del node["discriminator"]
        node["anyOf"] = node.pop("oneOf")
    elif "enum" in node or "const" in node:
        constant = node.pop("const", None)
        choices = node.pop("enum", [constant])
        any_case = re.sub("[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", "|".join(choices))
        node["anyOf"] = [{"enum": choices}, {"type": "string", "pattern": f"{_VARIABLE}|^({any_case})$"}]
        del node["type"]
    elif kind == "string":
        node["type"] = list(_TEXT)
        node.pop("format", None)
    elif kind in ("integer", "number", "boolean"):
        forms = (_VARIABLE, _BOOLEAN if kind == "boolean" else _NUMBER, node.get("pattern"))
        node.update(type=[kind, "string"], pattern="|".join(filter(None, forms)))
    else:
        for child in (*node.get("anyOf", ()), node.get("items"), node.get("additionalProperties")):
            if isinstance(child, dict):
                _loosen(child)


def _allow_null(node: _Schema) -> None:
    if "$ref" in node:
        node["anyOf"] = [{"$ref": node.pop("$ref")}]
    if "anyOf" not in node:
        node["type"] = [*node["type"], "null"] if isinstance(node["type"], list) else [node["type"], "null"]
    elif {"type": "null"} not in node["anyOf"]:
        node["anyOf"].append({"type": "null"})
