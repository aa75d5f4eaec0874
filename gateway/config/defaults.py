"""Fills in what the file leaves implicit: absolute paths, keys from files, and inherited settings."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import SecretStr

from gateway.config import values
from gateway.config.errors import Mistakes, Place
from gateway.config.schema import BackendSettings, Config, ModelSettings, TargetSettings, TokenSettings
from gateway.core.patterns import is_pattern

_Backend = TypeVar("_Backend", bound=BackendSettings)
_Tokens = TypeVar("_Tokens", bound=TokenSettings)

_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_MAX_KEY_FILE = 2**16


def is_hugging_face(tokenizer: str | None) -> bool:
    """Whether a source is a hub id or a path: the kind that renders chats in the gateway."""
    return tokenizer not in (None, "characters") and not re.match(
        r"(tiktoken|backend|grpc):", tokenizer or ""
    )


def first_priority(model: ModelSettings) -> int:
    return min((target.priority for target in model.targets), default=0)


def with_files(config: Config, folder: Path, mistakes: Mistakes) -> Config:
    files = _Files(folder, mistakes)
    grpc = config.server.grpc and files.socket(config.server.grpc)
    return config.model_copy(
        update={
            "server": config.server.model_copy(update={"grpc": grpc}),
            "backends": {name: files.backend(it, ("backends", name)) for name, it in config.backends.items()},
            "models": {name: files.model(it, ("models", name)) for name, it in config.models.items()},
        }
    )


def with_defaults(config: Config) -> Config:
    models = {name: _handed_down(model) for name, model in config.models.items()}
    return config.model_copy(update={"models": models, "default_model": _default_model(config)})


def with_targets(config: Config, served: Mapping[str, list[str]]) -> Config:
    """Backends join each model as peers of its first targets. The file's own models stay as they are set."""
    if not served:
        return config
    models = dict(config.models)
    for name, backends in served.items():
        if name in models and is_pattern(name):
            continue  # Nothing says that these backends have the models that it stands for.
        model = models.get(name) or ModelSettings()
        known, first = {target.backend for target in model.targets}, first_priority(model)
        added = [TargetSettings(backend=it, priority=first) for it in backends if it not in known]
        models[name] = model.model_copy(update={"targets": [*model.targets, *added]})
    return config.model_copy(update={"models": models, "default_model": _default_model(config)})


def _default_model(config: Config) -> str | None:
    names = list(config.models)
    return config.default_model or (names[0] if len(names) == 1 and not is_pattern(names[0]) else None)


def _handed_down(model: ModelSettings) -> ModelSettings:
    first = first_priority(model)
    targets = [_inheriting(target, model) if target.priority == first else target for target in model.targets]
    return model.model_copy(update={"targets": targets})


def _inheriting(target: TargetSettings, model: ModelSettings) -> TargetSettings:
    taken = {key: getattr(model, key) for key in TokenSettings.model_fields if getattr(target, key) is None}
    if not is_hugging_face(target.tokenizer or model.tokenizer):
        taken["chat_template"] = None
    return target.model_copy(update=taken)


class _Files:
    # Checks use os.path, which answers False where Path would raise (a name too long, no permission).

    def __init__(self, folder: Path, mistakes: Mistakes) -> None:
        self._folder = folder
        self._mistakes = mistakes

    def backend(self, backend: _Backend, place: Place) -> _Backend:
        if backend.api_key_file is None:
            return backend.model_copy(update={"api_key": backend.api_key or None})
        place = (*place, "api_key_file")
        if backend.api_key:
            self._mistakes.add(place, "cannot be set together with api_key")
        path = self._absolute(backend.api_key_file)
        return backend.model_copy(update={"api_key_file": path, "api_key": self._key(path, place)})

    def model(self, model: ModelSettings, place: Place) -> ModelSettings:
        targets = [self._tokens(it, (*place, "targets", index)) for index, it in enumerate(model.targets)]
        return self._tokens(model, place).model_copy(update={"targets": targets})

    def socket(self, address: str) -> str:
        path = address.removeprefix("unix:")
        return address if path == address or path[:1] in ("", "/") else f"unix:{self._absolute(path)}"

    def _absolute(self, path: str | Path) -> Path:
        # Links stay unresolved: Kubernetes swaps what they point to.
        return self._folder / os.path.expanduser(path)

    def _key(self, path: Path, place: Place) -> SecretStr | None:
        # No message names the path, which may be the key itself in the wrong setting.
        try:
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                key = values.header_value(SecretStr(file.read(_MAX_KEY_FILE)))
        except OSError as error:
            self._mistakes.add(place, f"cannot be read: {error.strerror}")
        except ValueError as error:
            self._mistakes.add(place, f"its content {error}")
        else:
            if key:
                return key
            self._mistakes.add(place, "the file is empty")
        return None

    def _tokens(self, settings: _Tokens, place: Place) -> _Tokens:
        update: dict[str, Any] = {}
        if settings.tokenizer is not None:
            update["tokenizer"] = self._tokenizer(settings.tokenizer, (*place, "tokenizer"))
        if settings.chat_template is not None:
            update["chat_template"] = path = self._absolute(settings.chat_template)
            if not os.path.isfile(path):
                self._mistakes.add((*place, "chat_template"), f"there is no file {str(path)[:300]!r}")
        return settings.model_copy(update=update)

    def _tokenizer(self, source: str, place: Place) -> str:
        if source.startswith("grpc:"):
            return f"grpc:{self.socket(source.removeprefix('grpc:'))}"
        if not is_hugging_face(source):
            return source
        path = self._absolute(source)
        if os.path.exists(path):
            return str(path)
        if ":" in source:
            forms = "a Hugging Face id, a path, characters, tiktoken:ENCODING, backend:NAME or grpc:ADDRESS"
            self._mistakes.add(place, f"must be {forms}")
        elif source.endswith(".json") or not _HUB_ID.fullmatch(source):
            self._mistakes.add(place, f"there is no file or folder {str(path)!r}")
        return source
