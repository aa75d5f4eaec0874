"""Reads LiteLLM's file, and those that it includes."""

import os
from pathlib import Path
from typing import Any

from gateway.cli.litellm.setting import Setting
from gateway.config.errors import ErrorCollector, Location
from gateway.config.values import Name
from gateway.config.yaml_reader import read_yaml


def read_files(path: Path) -> list[Setting]:
    """The root of each file, in the order in which LiteLLM merges them."""
    roots, seen = [], {os.path.realpath(path)}
    pending = [(path, Setting(str(path), None, ()))]
    for current, named_by in pending:
        roots.append(root := _read_file(current, named_by))
        for entry in root["include"].items():
            if (name := entry.take_literal(Name)) is None:
                continue
            # LiteLLM looks beside the file that includes it, and then beside the first file.
            included = (current if os.path.exists(current.parent / name) else path).parent / name
            if os.path.realpath(included) not in seen:
                seen.add(os.path.realpath(included))
                pending.append((included, entry))
    return roots


def merge(roots: list[Setting]) -> Setting:
    """As in LiteLLM, a later file adds to a top-level list and replaces any other section."""
    sections: dict[str, Setting] = {}
    for root in roots:
        for name, section in root.entries().items():
            earlier = sections.get(name)
            if earlier and isinstance(earlier.content, list) and isinstance(section.content, list):
                section = Setting(earlier.file, earlier.line, earlier.loc, earlier.items() + section.items())
            elif earlier and name != "include":
                earlier.leave_out(f"LiteLLM ignores it too, since {root.file} has the same section.")
            sections[name] = section
    return Setting(roots[0].file, None, (), sections)


def _read_file(path: Path, named_by: Setting) -> Setting:
    try:
        source = path.read_bytes()
    except OSError as error:
        named_by.fail(f"cannot be read: {error.strerror}")
    errors = ErrorCollector(str(path))
    data = read_yaml(source, errors, needs="LiteLLM's `model_list`", expands=False)
    if errors:
        raise errors.to_exception()

    def setting(content: Any, loc: Location) -> Setting:
        if isinstance(content, dict):
            content = {key: setting(child, (*loc, key)) for key, child in content.items()}
        elif isinstance(content, list):
            content = [setting(child, (*loc, index)) for index, child in enumerate(content)]
        return Setting(str(path), errors.lines.get(loc), loc, content)

    return setting(data, ())
