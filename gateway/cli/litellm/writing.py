"""Writes the gateway's file, laid out as a person would."""

import io
import math
import re
import textwrap
from typing import Any, TypeAlias

import yaml

Section: TypeAlias = dict[str, Any]

_WIDTH = 110
_KEYWORDS = ("true", "false", "yes", "no", "on", "off")
_VARIABLE = re.compile(r"\$\$\{|\$\{(\w+)(:-)?")


def without_empty(**settings: Any) -> Section:
    return {name: value for name, value in settings.items() if value not in (None, {}, [])}


def write(config: Section) -> str:
    sections = []
    for name, section in config.items():
        root = _Dumper(io.StringIO(), sort_keys=False).represent_data({name: section})
        _lay_out(root, 0)
        sections.append(_serialize(root))
    return "\n".join([_header("".join(sections)), *sections])


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)

    def choose_scalar_style(self) -> str:
        return '"' if super().choose_scalar_style() else ""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        # The gateway reads more as numbers than PyYAML does, such as 1e3, so only words go unquoted.
        is_word = re.fullmatch(r"[A-Za-z][\w./@-]*|[\d.]+s", text) and text.lower() not in _KEYWORDS
        return self.represent_scalar("tag:yaml.org,2002:str", str(text), None if is_word else '"')

    def represent_number(self, number: float) -> yaml.ScalarNode:
        if not math.isfinite(number):
            return self.represent_text(str(number))
        return self.represent_int(int(number)) if number.is_integer() else self.represent_float(number)


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(float, _Dumper.represent_number)


def _lay_out(node: yaml.Node, depth: int, key: str = "") -> None:
    """What fits goes on one line, except sections and lists of several targets."""
    if not isinstance(node, yaml.CollectionNode):
        return
    if isinstance(node, yaml.MappingNode):
        children = [(name.value, child) for name, child in node.value]
    else:
        children = [("", child) for child in node.value]
    for name, child in children:
        _lay_out(child, depth + 1, name)
    is_block = any(isinstance(child, yaml.CollectionNode) and not child.flow_style for _, child in children)
    node.flow_style = not (is_block or depth < 2 or (key == "targets" and len(children) > 1))
    if node.flow_style and 2 * depth + len(key) + len(_serialize(node)) > _WIDTH:
        node.flow_style = False


def _serialize(node: yaml.Node) -> str:
    text: str = yaml.serialize(node, Dumper=_Dumper, width=math.inf, allow_unicode=True)
    return text


def _header(body: str) -> str:
    found = [(name, default) for name, default in _VARIABLE.findall(body) if name]
    needed = sorted({name for name, default in found if not default})
    optional = sorted({name for name, _ in found} - set(needed))
    lines = ["Imported from LiteLLM."]
    for title, names in ("Needs", needed), ("Reads, if they are set:", optional):
        lines += textwrap.wrap(f"{title} {', '.join(names)}.", _WIDTH - 2) if names else []
    return "".join(f"# {line}\n" for line in lines)
