"""Writes docs/settings.md from the schema: `python -m tests.docs.settings`."""

import json
import re
from collections import defaultdict

from gateway.config.editor_schema import json_schema
from gateway.config.schema import Config
from gateway.config.values import DURATION, SIZE
from tests.support.needs import ROOT

PAGE = ROOT / "docs/settings.md"
INTRODUCTION = """\
# Settings

<!-- Generated from gateway/config/schema/ by `python -m tests.docs.settings`. Edit the docstrings there. -->

Every setting of the YAML file. [Configuration](configuration.md) says how to write values,
and how settings combine. A section that is used in several places, such as `limits`, is listed once.
"""
_UNITS = {
    DURATION: ("duration", {"d": 86400, "h": 3600, "m": 60, "s": 1}),
    SIZE: ("size", {"GiB": 2**30, "MiB": 2**20, "KiB": 2**10, "B": 1}),
}
_WORDS = {"string": "text", "path": "path", "date-time": "date or time"}


def render():
    return _Reference().render()


class _Reference:
    """Each class of settings gets one table, under the first path that leads to it."""

    def __init__(self):
        # The schema for editors has the descriptions, but its types are loosened to allow variables.
        typed, described = Config.model_json_schema(), json_schema()
        self._classes = {"Config": typed, **typed["$defs"]}
        self._described = {"Config": described, **described["$defs"]}
        self._tables = {}

    def render(self):
        self._table(("Config",), "")
        return "\n".join([INTRODUCTION, *(text for _, text in self._tables.values())])

    def _table(self, classes, path):
        """Several classes are the alternatives of a backend. Returns a link to the table."""
        if classes not in self._tables:
            self._tables[classes] = path, ""
            head = [f"## `{path}`" if path else "## Top level", "", "| Setting | Value | Default | Meaning |"]
            self._tables[classes] = (
                path,
                "\n".join([*head, "|---|---|---|---|", *self._rows(classes, path), ""]),
            )
        anchor = re.sub(r"[^\w-]", "", self._tables[classes][0].lower())
        return f"[section](#{anchor})"

    def _rows(self, classes, path):
        owners = defaultdict(list)
        for cls in classes:
            for name, setting in self._described[cls]["properties"].items():
                owners[name, setting["description"]].append(cls)
        for (name, meaning), having in owners.items():
            section = self._classes[having[0]]
            setting = section["properties"][name]
            if name == "type":
                value = _choices(self._backend_types(having))
            else:
                value = self._value(setting, f"{path}.{name}".lstrip("."))
            if len(having) < len(classes):
                meaning = f"Only for {_choices(self._backend_types(having))}. {meaning}"
            default = "required" if name in section.get("required", ()) else _default(setting)
            yield f"| `{name}` | {value} | {default} | {meaning} |"

    def _backend_types(self, classes):
        types = (self._classes[cls]["properties"]["type"] for cls in classes)
        return [each for choice in types for each in choice.get("enum") or [choice["const"]]]

    def _value(self, node, path):
        if "anyOf" in node:
            alternatives = (each for each in node["anyOf"] if each.get("type") != "null")
            return " or ".join(self._value(each, path) for each in alternatives)
        if "$ref" in node or "oneOf" in node:
            return self._table(tuple(each["$ref"].split("/")[-1] for each in node.get("oneOf", [node])), path)
        if "enum" in node or "const" in node:
            return _choices(node.get("enum") or [node["const"]])
        if node.get("pattern") in _UNITS:
            return _UNITS[node["pattern"]][0]
        if node["type"] == "array":
            return f"list of {self._value(node['items'], path + '[]')}"
        if node["type"] == "object":
            values = node["additionalProperties"]
            return f"map of {self._value(values, path + '.NAME')}" if isinstance(values, dict) else "map"
        return _WORDS.get(node.get("format")) or _WORDS.get(node["type"], node["type"])


def _choices(names):
    *others, last = (f"`{name}`" for name in names)
    return f"{', '.join(others)} or {last}" if others else last


def _default(setting):
    value = setting.get("default")
    if value is None or value == [] or isinstance(value, dict):
        return ""
    if setting.get("pattern") in _UNITS:
        units = _UNITS[setting["pattern"]][1]
        return next(f"`{value / size:g}{unit}`" for unit, size in units.items() if value % size == 0)
    return "`{}`".format(json.dumps(value).replace('"', "").removesuffix(".0"))


if __name__ == "__main__":
    PAGE.write_text(render())
