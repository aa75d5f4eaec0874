"""Builds a `Config` from a YAML file or from flags. Every failure is a `ConfigError`.

The steps are: read the YAML, validate it against the schema, resolve paths, check the rules that span
settings, and fill in defaults. An invalid value is recorded and removed, so that the later steps still run
and one message lists every error.
"""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gateway.config.checks import check
from gateway.config.defaults import with_defaults, with_targets
from gateway.config.editor_schema import json_schema
from gateway.config.errors import ConfigError, ErrorCollector
from gateway.config.paths import with_resolved_paths
from gateway.config.schema import Config
from gateway.config.validation import validate
from gateway.config.yaml_reader import read_yaml

__all__ = ["ConfigError", "build_config", "json_schema", "load_config"]


def load_config(
    path: Path,
    server: Mapping[str, Any] | None = None,
    backends: Mapping[str, Any] | None = None,
    served: Mapping[str, list[str]] | None = None,
) -> Config:
    """The other arguments come from flags.

    `server` overrides the file's section, `backends` are added to the file's, and `served` lists the added
    backends that serve each model.
    """
    try:
        source = path.read_bytes()
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror}.") from None
    errors = ErrorCollector(str(path))
    data = read_yaml(source, errors)
    if backends and isinstance(written := data.get("backends") or {}, dict):
        data["backends"] = {**written, **backends}
        data["models"] = data.get("models") or {}
    return _build(data, server or {}, served or {}, path.absolute().parent, errors)


def build_config(data: dict[str, Any], server: Mapping[str, Any] | None = None) -> Config:
    """Load from data. Variables are not expanded, and paths are relative to the working directory."""
    return _build(copy.deepcopy(data), server or {}, {}, Path.cwd(), ErrorCollector(None))


def _build(
    data: dict[str, Any],
    server: Mapping[str, Any],
    served: Mapping[str, list[str]],
    folder: Path,
    errors: ErrorCollector,
) -> Config:
    flags = {name: value for name, value in server.items() if value is not None}
    if isinstance(written := data.get("server") or {}, dict):
        data["server"] = written | flags
        errors.flags = {("server", name) for name in flags}
    config = with_resolved_paths(with_targets(validate(data, errors), served), folder, errors)
    check(config, errors)
    if errors:
        raise errors.to_exception()
    return with_defaults(config)
