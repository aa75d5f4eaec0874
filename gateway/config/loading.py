"""From a YAML file, or from flags alone, to a `Config`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from gateway.config import units
from gateway.config.schema import Config, TokenSettings
from gateway.core.errors import SetupError


class ConfigError(SetupError):
    """Mistakes in the configuration."""


def load_config(path: Path, server: Mapping[str, Any] | None = None) -> Config:
    return build_config(yaml.safe_load(os.path.expandvars(path.read_text())), server)


def build_config(data: dict[str, Any], server: Mapping[str, Any] | None = None) -> Config:
    flags = {key: value for key, value in (server or {}).items() if value is not None}
    data = {**data, "server": {**data.get("server", {}), **flags}}
    for key, value in data["server"].items():
        if key in ("drain", "heartbeat", "upload_timeout"):
            data["server"][key] = units.seconds(value)
        elif key == "max_body":
            data["server"][key] = units.size(value)
    for backend in data.get("backends", {}).values():
        backend["timeouts"] = {k: units.seconds(v) for k, v in backend.get("timeouts", {}).items()}
    for model in data["models"].values():
        targets = [{"backend": t} if isinstance(t, str) else t for t in model.get("targets", [])]
        first = min((t.get("priority", 0) for t in targets), default=0)
        shared = {key: model[key] for key in TokenSettings.model_fields if key in model}
        model["targets"] = [shared | t if t.get("priority", 0) == first else t for t in targets]
    if len(names := list(data["models"])) == 1 and "*" not in names[0]:
        data.setdefault("default_model", names[0])
    try:
        return Config.model_validate(data)
    except ValidationError as error:
        raise ConfigError(str(error)) from None


def json_schema() -> dict[str, Any]:
    return Config.model_json_schema()
