"""Fills in what the file leaves implicit: absolute paths, keys from files, and inherited settings."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import SecretStr

from gateway.config import values
from gateway.config.errors import ErrorCollector, Location
from gateway.config.fallbacks import with_fallback_targets
from gateway.config.schema import (
    BackendSettings,
    Config,
    DatabaseSettings,
    ModelSettings,
    TargetSettings,
    TlsSettings,
    TokenSettings,
)
from gateway.core.patterns import is_pattern

_Backend = TypeVar("_Backend", bound=BackendSettings)
_Tokens = TypeVar("_Tokens", bound=TokenSettings)

_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_MAX_KEY_FILE = 2**16
AUTO = "auto"
"""As a `tokenizer`: learn it from the engine."""


def is_hugging_face(tokenizer: str | None) -> bool:
    """Whether a source is a Hub id, a path or `auto`. Only these render chat templates in the gateway."""
    return tokenizer not in (None, "characters") and not re.match(
        r"(tiktoken|backend|grpc):", tokenizer or ""
    )


def first_priority(model: ModelSettings) -> int:
    return min((target.priority for target in model.targets), default=0)


def with_resolved_paths(config: Config, folder: Path, errors: ErrorCollector) -> Config:
    files = _PathResolver(folder, errors)
    grpc = config.server.grpc and files.socket(config.server.grpc)
    tls = config.server.tls and files.tls(config.server.tls)
    return config.model_copy(
        update={
            "server": config.server.model_copy(update={"grpc": grpc, "tls": tls}),
            "database": config.database and files.database(config.database),
            "backends": {name: files.backend(it, ("backends", name)) for name, it in config.backends.items()},
            "models": {name: files.model(it, ("models", name)) for name, it in config.models.items()},
        }
    )


def with_defaults(config: Config) -> Config:
    models = {name: _with_inherited_settings(model) for name, model in config.models.items()}
    models = with_fallback_targets(models)
    server = config.server
    if "max_buffered" not in server.model_fields_set:
        server = server.model_copy(update={"max_buffered": max(server.max_buffered, 4 * server.max_body)})
    return config.model_copy(
        update={"server": server, "models": models, "default_model": _default_model(config)}
    )


def with_targets(config: Config, served: Mapping[str, list[str]]) -> Config:
    """Add the backends of `--backend` flags to the models that they serve, at the first priority."""
    if not served:
        return config
    models = dict(config.models)
    for name, backends in served.items():
        if name in models and is_pattern(name):
            continue  # These backends may not have the models that the file's pattern matches.
        model = models.get(name) or ModelSettings()
        known, first = {target.backend for target in model.targets}, first_priority(model)
        added = [
            TargetSettings(
                backend=it,
                priority=first,
                tokenizer=None if model.tokenizer else default_tokenizer(config.backends[it].type),
            )
            for it in backends
            if it not in known and it in config.backends
        ]
        models[name] = model.model_copy(update={"targets": [*model.targets, *added]})
    return config.model_copy(update={"models": models, "default_model": _default_model(config)})


def default_tokenizer(backend_type: str) -> str | None:
    """The `tokenizer` of a target that `--backend` adds."""
    return AUTO if backend_type in ("vllm", "sglang", "llamacpp") else None


def _default_model(config: Config) -> str | None:
    names = list(config.models)
    return config.default_model or (names[0] if len(names) == 1 and not is_pattern(names[0]) else None)


def _with_inherited_settings(model: ModelSettings) -> ModelSettings:
    first = first_priority(model)
    targets = [_inherit(target, model) if target.priority == first else target for target in model.targets]
    return model.model_copy(update={"targets": targets})


def _inherit(target: TargetSettings, model: ModelSettings) -> TargetSettings:
    taken = {key: getattr(model, key) for key in TokenSettings.model_fields if getattr(target, key) is None}
    if not is_hugging_face(target.tokenizer or model.tokenizer):
        taken["chat_template"] = None
    return target.model_copy(update=taken)


class _PathResolver:
    """Resolves paths. It uses os.path, which returns False where Path raises, as for a name too long."""

    def __init__(self, folder: Path, errors: ErrorCollector) -> None:
        self._folder = folder
        self._errors = errors

    def backend(self, backend: _Backend, loc: Location) -> _Backend:
        if backend.api_key_file is None:
            return backend.model_copy(update={"api_key": backend.api_key or None})
        loc = (*loc, "api_key_file")
        if backend.api_key:
            self._errors.add(loc, "cannot be set together with api_key")
        path = self._absolute(backend.api_key_file)
        return backend.model_copy(update={"api_key_file": path, "api_key": self._key(path, loc)})

    def model(self, model: ModelSettings, loc: Location) -> ModelSettings:
        targets = [self._tokens(it, (*loc, "targets", index)) for index, it in enumerate(model.targets)]
        return self._tokens(model, loc).model_copy(update={"targets": targets})

    def database(self, database: DatabaseSettings) -> DatabaseSettings:
        if (url := database.url.get_secret_value()).startswith(values.POSTGRES):
            return database
        return database.model_copy(update={"url": SecretStr(str(self._absolute(url)))})

    def tls(self, tls: TlsSettings) -> TlsSettings:
        paths = {name: self._absolute(path) for name, path in tls}
        for name, path in paths.items():
            if not os.path.isfile(path):  # The path is left out, in case it is the key itself.
                self._errors.add(("server", "tls", name), "there is no such file")
        return tls.model_copy(update=paths)

    def socket(self, address: str) -> str:
        path = address.removeprefix("unix:")
        return address if path == address or path[:1] in ("", "/") else f"unix:{self._absolute(path)}"

    def _absolute(self, path: str | Path) -> Path:
        # Symbolic links are not resolved, because Kubernetes updates a mount by changing their targets.
        return self._folder / os.path.expanduser(path)

    def _key(self, path: Path, loc: Location) -> SecretStr | None:
        # Messages leave out the path, in case the user put the key itself in this setting.
        try:
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                key = values.header_value(SecretStr(file.read(_MAX_KEY_FILE)))
        except OSError as error:
            self._errors.add(loc, f"cannot be read: {error.strerror}")
        except ValueError as error:
            self._errors.add(loc, f"its content {error}")
        else:
            if key:
                return key
            self._errors.add(loc, "the file is empty")
        return None

    def _tokens(self, settings: _Tokens, loc: Location) -> _Tokens:
        update: dict[str, Any] = {}
        if settings.tokenizer is not None:
            update["tokenizer"] = self._tokenizer(settings.tokenizer, (*loc, "tokenizer"))
        if settings.chat_template is not None:
            update["chat_template"] = path = self._absolute(settings.chat_template)
            if not os.path.isfile(path):
                self._errors.add((*loc, "chat_template"), f"there is no file {str(path)[:300]!r}")
        return settings.model_copy(update=update)

    def _tokenizer(self, source: str, loc: Location) -> str:
        if source.lower() == AUTO and not os.path.exists(self._absolute(source) / "tokenizer.json"):
            return AUTO
        kind, colon, rest = source.partition(":")
        is_keyword = kind.lower() + colon in ("characters", "tiktoken:", "backend:", "grpc:")
        if is_keyword and not os.path.exists(self._absolute(source)):
            source = source.lower() if kind.lower() == "tiktoken" else kind.lower() + colon + rest
        if source.startswith("grpc:"):
            return f"grpc:{self.socket(source.removeprefix('grpc:'))}"
        if not is_hugging_face(source):
            return source
        path = self._absolute(source)
        if os.path.exists(path):
            return str(path)
        if ":" in source:
            forms = (
                "auto, a Hugging Face id, a path, characters, tiktoken:ENCODING, backend:NAME or grpc:ADDRESS"
            )
            self._errors.add(loc, f"must be {forms}")
        elif source.endswith((".json", ".gguf")) or not _HUB_ID.fullmatch(source):
            self._errors.add(loc, f"there is no file or folder {str(path)!r}")
        return source
