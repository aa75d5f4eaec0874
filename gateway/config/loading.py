"""From a YAML file, or from flags alone, to a `Config`. Every failure is a `ConfigError`."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gateway.config.checks import check
from gateway.config.defaults import with_defaults, with_files, with_targets
from gateway.config.document import read_document
from gateway.config.editor_schema import json_schema
from gateway.config.errors import ConfigError, Mistakes
from gateway.config.schema import Config
from gateway.config.validation import validate

__all__ = ["ConfigError", "build_config", "json_schema", "load_config"]


def load_config(
    path: Path,
    server: Mapping[str, Any] | None = None,
    backends: Mapping[str, Any] | None = None,
    served: Mapping[str, list[str]] | None = None,
) -> Config:
    """Flags beat the file's `server`. They add `backends`, and the models `served` by each list of those."""
    try:
        source = path.read_bytes()
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror}.") from None
    mistakes = Mistakes(str(path))
    data = read_document(source, mistakes)
    if backends and isinstance(written := data.get("backends") or {}, dict):
        data["backends"] = {**written, **backends}
        data["models"] = data.get("models") or {}
    return _build(data, server or {}, served or {}, path.absolute().parent, mistakes)


def build_config(data: dict[str, Any], server: Mapping[str, Any] | None = None) -> Config:
    """The same without a file: no variable is expanded, and paths start at the working directory."""
    return _build(copy.deepcopy(data), server or {}, {}, Path.cwd(), Mistakes(None))


def _build(
    data: dict[str, Any],
    server: Mapping[str, Any],
    served: Mapping[str, list[str]],
    folder: Path,
    mistakes: Mistakes,
) -> Config:
    flags = {name: value for name, value in server.items() if value is not None}
    if isinstance(written := data.get("server") or {}, dict):
        data["server"] = written | flags
        mistakes.flags = {("server", name) for name in flags}
    config = with_files(with_targets(validate(data, mistakes), served), folder, mistakes)
    check(config, mistakes)
    if mistakes:
        raise mistakes.error()
    return with_defaults(config)
