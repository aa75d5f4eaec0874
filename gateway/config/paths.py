"""Makes the file's paths absolute, checks that they exist, and reads the keys that are kept in files."""

import os
from pathlib import Path
from typing import Any, TypeVar

from pydantic import SecretStr

from gateway.config import values
from gateway.config.defaults import AUTO
from gateway.config.errors import ErrorCollector, Location
from gateway.config.schema import (
    BackendSettings,
    Config,
    DatabaseSettings,
    ModelSettings,
    TlsSettings,
    TokenSettings,
)
from gateway.config.tokenizer_names import REMOTE_PREFIXES, is_hugging_face, looks_like_hub_id

_Backend = TypeVar("_Backend", bound=BackendSettings)
_Tokens = TypeVar("_Tokens", bound=TokenSettings)

_MAX_KEY_FILE = 2**16
_FORMS = "auto, a Hugging Face id, a path, characters, tiktoken:ENCODING, backend:NAME or grpc:ADDRESS"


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


class _PathResolver:
    """It uses os.path, which returns False where Path raises, as for a name too long."""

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
        is_keyword = kind.lower() + colon in ("characters", "tiktoken:", *REMOTE_PREFIXES)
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
            self._errors.add(loc, f"must be {_FORMS}")
        elif not looks_like_hub_id(source):
            self._errors.add(loc, f"there is no file or folder {str(path)!r}")
        return source
