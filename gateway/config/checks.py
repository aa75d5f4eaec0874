"""The rules that span several settings. They run before targets inherit their model's settings."""

import math
from collections.abc import Iterable

from yarl import URL

from gateway.config import values
from gateway.config.access_checks import AccessChecks, has_values
from gateway.config.defaults import AUTO, first_priority
from gateway.config.errors import ErrorCollector, Location, suggestion
from gateway.config.fallbacks import aliases_of, check_names
from gateway.config.schema import (
    BackendSettings,
    Config,
    ModelSettings,
    Price,
    TargetSettings,
    VertexSettings,
)
from gateway.config.tokenizer_names import is_hugging_face
from gateway.core.hosts import is_loopback
from gateway.core.patterns import is_pattern

_NEED_URL = ("vllm", "sglang", "llamacpp", "ollama", "azure")
_CAN_TOKENIZE = ("openai", "vllm", "sglang", "llamacpp")
_HAVE_KV_EVENTS = ("vllm", "sglang")
_UNIT_PRICES = ("per_request", "per_image", "per_minute", "per_million_characters")


def check(config: Config, errors: ErrorCollector) -> None:
    _Checks(config, errors).run()


class _Checks:
    def __init__(self, config: Config, errors: ErrorCollector) -> None:
        self._config = config
        self._errors = errors
        self._add = errors.add
        self._is_set = errors.is_set
        self._access = AccessChecks(config, errors)

    def run(self) -> None:
        config = self._config
        self._listeners()
        self._max_buffered()
        for name, backend in config.backends.items():
            self._backend(backend, ("backends", name))
        if not config.models and not self._errors.has_removed_entries("models", config.models):
            self._add(("models",), "needs at least one model")
        for name, model in config.models.items():
            self._model(model, ("models", name))
        check_names(config.models, self._errors)
        self._default_model()
        self._access.check_file()

    def _listeners(self) -> None:
        server = self._config.server
        if server.admin_port and server.admin_port == server.port:
            self._add(("server", "admin_port"), "must differ from port")
        if self._is_access_invalid():
            return
        if "*" in server.cors_origins and self._config.allows_anonymous:
            self._add(("server", "cors_origins"), "* needs `keys`, or any web page could use the gateway")
        if self._config.authenticates or server.allow_anonymous:
            return
        message = "would let anyone on the network in. Add `keys`, or set server.allow_anonymous: true"
        if not is_loopback(server.host):
            self._add(("server", "host"), message)
        host = (server.grpc or "unix:").rpartition(":")[0]
        if host.partition(":")[0] != "unix" and not is_loopback(host.strip("[]")):
            self._add(("server", "grpc"), message)

    def _is_access_invalid(self) -> bool:
        """If validation removed a setting about who gets in, the gateway may only seem to be open."""
        locations = [("server", "allow_anonymous"), ("database",), ("oidc",)]
        has_lost_setting = any(map(self._errors.is_suppressed, locations))
        return has_lost_setting or any(map(self._errors.has_removed_entries, ("keys", "teams")))

    def _max_buffered(self) -> None:
        server = self._config.server
        is_default = "max_buffered" not in server.model_fields_set
        if is_default or self._errors.is_suppressed(("server", "max_body")):
            return
        if server.max_buffered < (minimum := math.ceil(server.max_body * 4 / 3)):
            message = (
                "is too small for one body of server.max_body, because one key may use only three quarters "
                f"of it. Raise it to at least {minimum} bytes, or lower max_body"
            )
            self._add(("server", "max_buffered"), message)

    def _backend(self, backend: BackendSettings, loc: Location) -> None:
        if backend.url is None and backend.type in _NEED_URL:
            self._add((*loc, "url"), f"is required for the type {backend.type}")
        if isinstance(backend, VertexSettings):
            self._vertex(backend, loc)
        if backend.type == "embedded":
            for setting in ("url", "api_key", "api_key_file", "headers", "discover", "kv_events"):
                if getattr(backend, setting):
                    self._add((*loc, setting), "does not apply to the type embedded")
        elif backend.kv_events and backend.type not in _HAVE_KV_EVENTS:
            self._add((*loc, "kv_events"), f"applies only to the types {' and '.join(_HAVE_KV_EVENTS)}")
        self._headers(backend.headers, (*loc, "headers"))
        self._drain(backend, loc)
        if self._config.server.workers > 1 and not self._is_set(self._config.store, ("store",)):
            message = "with several workers, it needs a `store` to be shared in"
            if backend.max_concurrent:
                self._add((*loc, "max_concurrent"), message)
            if has_values(backend.limits):
                self._add((*loc, "limits"), message)

    def _vertex(self, backend: VertexSettings, loc: Location) -> None:
        if not backend.google_api_key and not self._is_set(backend.project, (*loc, "project")):
            self._add((*loc, "project"), "is required")
        if backend.google_api_key and (backend.api_key or backend.api_key_file):
            self._add((*loc, "google_api_key"), "cannot be set together with api_key")

    def _drain(self, backend: BackendSettings, loc: Location) -> None:
        if isinstance(backend.drain, bool) or self._is_set(backend.discover, (*loc, "discover")):
            return
        if backend.url and set(backend.drain) - {URL(backend.url).host}:
            message = "lists addresses, but without `discover` the backend is one replica. Write true"
            self._add((*loc, "drain"), message)

    def _headers(self, names: Iterable[str], loc: Location) -> None:
        seen: dict[str, str] = {}
        for name in names:
            if (other := seen.setdefault(name.lower(), name)) != name:
                self._add((*loc, name), f"repeats {other}, since case does not matter in a header's name")

    def _model(self, model: ModelSettings, loc: Location) -> None:
        if not model.targets and not self._is_set(model.tokenizer, (*loc, "tokenizer")):
            self._add((*loc, "targets"), "a model needs targets, or a tokenizer for the token routes alone")
        if not model.targets and (model.tokenizer or "").lower() == AUTO:
            self._add((*loc, "tokenizer"), "auto needs a target whose engine it can ask")
        self._tokenizer(model.tokenizer, (*loc, "tokenizer"))
        self._price(model.price, (*loc, "price"))
        self._access.guardrails(model.guardrails, loc)
        for index, target in enumerate(model.targets):
            self._target(target, (*loc, "targets", index))
        self._chat_templates(model, loc)

    def _target(self, target: TargetSettings, loc: Location) -> None:
        is_written_as_name = loc in self._errors.unexpanded
        self._backend_named(target.backend, loc if is_written_as_name else (*loc, "backend"))
        self._tokenizer(target.tokenizer, (*loc, "tokenizer"))
        self._price(target.price, (*loc, "price"))
        if target.when is None:
            return
        if has_values(target.when):
            self._headers(target.when.headers or (), (*loc, "when", "headers"))
        elif not any(self._errors.is_suppressed((*loc, "when", name)) for name, _ in target.when):
            self._add((*loc, "when"), "needs headers, teams or keys")

    def _chat_templates(self, model: ModelSettings, loc: Location) -> None:
        """Refuses a `chat_template` that no local tokenizer would render with."""
        first, renders = first_priority(model), self._renders_chats(model.tokenizer, loc)
        template_used = renders and not model.targets
        for index, target in enumerate(model.targets):
            here, backend = (*loc, "targets", index), self._config.backends.get(target.backend)
            inherits = target.priority == first
            inherits_renderer = inherits and renders and not target.tokenizer
            local = inherits_renderer or self._renders_chats(target.tokenizer, here)
            template_used |= inherits and local
            if target.chat_template and not local:
                self._refuse_template(here)
            has_template = local and (target.chat_template or (inherits and model.chat_template))
            if has_template and backend and backend.type == "embedded":
                owner = here if target.chat_template else loc
                self._add((*owner, "chat_template"), "does not apply to a backend of the type embedded")
        if model.chat_template and not template_used:
            self._refuse_template(loc)

    def _price(self, price: Price | None, loc: Location) -> None:
        if price is None:
            return
        not_default = price.model_dump(exclude_defaults=True)
        given = {name for name, _ in price if self._is_set(not_default.get(name), (*loc, name))}
        is_by_other_units = bool(given) and given.issubset(_UNIT_PRICES)
        if "input" not in given and not is_by_other_units:
            self._add((*loc, "input"), f"is required, unless the price is only {' or '.join(_UNIT_PRICES)}")

    def _renders_chats(self, tokenizer: str | None, owner: Location) -> bool:
        return is_hugging_face(tokenizer) or self._errors.is_suppressed((*owner, "tokenizer"))

    def _refuse_template(self, owner: Location) -> None:
        self._add((*owner, "chat_template"), "needs a `tokenizer` that is a Hugging Face id, folder or file")

    def _backend_named(self, name: str, loc: Location) -> BackendSettings | None:
        backends = self._config.backends
        if name not in backends and not self._errors.is_suppressed(("backends", name)):
            shown = self._errors.quote(loc, name)
            self._add(loc, f"{shown} is not one of the backends{suggestion(name, backends)}")
        return backends.get(name)

    def _tokenizer(self, source: str | None, loc: Location) -> None:
        kind, colon, rest = (source or "").partition(":")
        if not colon:
            return
        if kind == "backend":
            backend = self._backend_named(rest, loc)
            if backend and backend.type not in _CAN_TOKENIZE:
                self._add(loc, f"the type {backend.type} cannot tokenize. {', '.join(_CAN_TOKENIZE)} can")
        elif kind == "tiktoken" and not rest.isidentifier():
            self._add(loc, "must name an encoding, as in tiktoken:o200k_base")
        elif kind == "grpc":
            try:
                values.grpc_address(rest)
            except ValueError as error:
                self._add(loc, str(error))

    def _default_model(self) -> None:
        name = self._config.default_model
        if name is not None and is_pattern(name):
            self._add(("default_model",), "must be a name, not a pattern")
        elif name is not None and name not in aliases_of(self._config.models):
            self._access.model_named(name, ("default_model",))
