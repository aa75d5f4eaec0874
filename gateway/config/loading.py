"""From a YAML file, or from flags alone, to a `Config`. Every failure is a `ConfigError`."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gateway.config.checks import check
from gateway.config.completion import with_defaults, with_files
from gateway.config.document import read_document
from gateway.config.editor_schema import json_schema
from gateway.config.mistakes import ConfigError, Mistakes
from gateway.config.schema import Config
from gateway.config.validation import validate

__all__ = ["ConfigError", "build_config", "json_schema", "load_config"]


def load_config(
    path: Path, server: Mapping[str, Any] | None = None, added: Mapping[str, dict[str, Any]] | None = None
) -> Config:
    """Command-line flags beat the file: those for `server`, and entries `added` to other sections."""
    try:
        source = path.read_bytes()
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror}.") from None
    mistakes = Mistakes(str(path))
    data = read_document(source, mistakes)
    for section, entries in (added or {}).items():
        if isinstance(written := data.get(section) or {}, dict):
            data[section] = written | entries
    return _build(data, server or {}, path.absolute().parent, mistakes)


def build_config(data: dict[str, Any], server: Mapping[str, Any] | None = None) -> Config:
    """The same without a file: no variable is expanded, and paths start at the working directory."""
    return _build(copy.deepcopy(data), server or {}, Path.cwd(), Mistakes(None))


def _build(data: dict[str, Any], server: Mapping[str, Any], folder: Path, mistakes: Mistakes) -> Config:
    flags = {name: value for name, value in server.items() if value is not None}
    if isinstance(written := data.get("server") or {}, dict):
        data["server"] = written | flags
        mistakes.flags = {("server", name) for name in flags}
    config = with_files(validate(data, mistakes), folder, mistakes)
    check(config, mistakes)
    if mistakes:
        raise mistakes.error()
    return with_defaults(config)
