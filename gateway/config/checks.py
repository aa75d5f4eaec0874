"""The rules that span several settings. Each runs on what the file says, before anything is inherited."""

import hashlib
from collections.abc import Collection, Iterable

from gateway.config import values
from gateway.config.defaults import first_priority, is_hugging_face
from gateway.config.errors import Mistakes, Place, offer, spell
from gateway.config.schema import BackendSettings, Config, KeySettings, ModelSettings
from gateway.core.hosts import is_loopback
from gateway.core.patterns import is_pattern, matches

_NEED_URL = ("vllm", "sglang", "llamacpp", "ollama", "azure")
_CAN_TOKENIZE = ("openai", "vllm", "sglang", "llamacpp")
_EMPTY_KEY = hashlib.sha256(b"").hexdigest()


def check(config: Config, mistakes: Mistakes) -> None:
    _Checks(config, mistakes).run()


class _Checks:
    def __init__(self, config: Config, mistakes: Mistakes) -> None:
        self._config = config
        self._mistakes = mistakes
        self._add = mistakes.add

    def run(self) -> None:
        config = self._config
        self._listeners()
        for name, backend in config.backends.items():
            self._backend(backend, ("backends", name))
        if not config.models and not self._lost("models"):
            self._add(("models",), "needs at least one model")
        for name, model in config.models.items():
            self._model(model, ("models", name))
        self._default_model()
        owners: dict[str, str] = {}
        for name, key in config.keys.items():
            self._secret(name, key, owners)
            self._allowed_models(key, ("keys", name, "models"))
            self._limits(key, ("keys", name))

    def _lost(self, section: str) -> bool:
        """Whether an entry of a section was too faulty to keep, so that its absence proves nothing."""
        kept = getattr(self._config, section)
        entries = (place for place in self._mistakes.lines if len(place) == 2 and place[0] == section)
        return self._mistakes.is_spoiled((section,)) or any(name not in kept for _, name in entries)

    def _listeners(self) -> None:
        server = self._config.server
        if server.admin_port and server.admin_port == server.port:
            self._add(("server", "admin_port"), "must differ from port")
        unsure = self._lost("keys") or self._mistakes.is_spoiled(("server", "allow_anonymous"))
        if self._config.keys or server.allow_anonymous or unsure:
            return
        message = "would let anyone on the network in. Add `keys`, or set server.allow_anonymous: true"
        if not is_loopback(server.host):
            self._add(("server", "host"), message)
        host = (server.grpc or "unix:").rpartition(":")[0]
        if host.partition(":")[0] != "unix" and not is_loopback(host.strip("[]")):
            self._add(("server", "grpc"), message)

    def _backend(self, backend: BackendSettings, place: Place) -> None:
        if backend.url is None and backend.type in _NEED_URL:
            self._add((*place, "url"), f"is required for the type {backend.type}")
        if backend.type == "embedded":
            for setting in ("url", "api_key", "api_key_file", "headers", "discover"):
                if getattr(backend, setting):
                    self._add((*place, setting), "does not apply to the type embedded")
        self._headers(backend.headers, (*place, "headers"))

    def _headers(self, names: Iterable[str], place: Place) -> None:
        seen: dict[str, str] = {}
        for name in names:
            if (other := seen.setdefault(name.lower(), name)) != name:
                self._add((*place, name), f"repeats {other}, since case does not matter in a header's name")

    def _model(self, model: ModelSettings, place: Place) -> None:
        if not model.targets and not self._may_have(model.tokenizer, (*place, "tokenizer")):
            self._add((*place, "targets"), "a model needs targets, or a tokenizer for the token routes alone")
        self._tokenizer(model.tokenizer, (*place, "tokenizer"))
        first, renders = first_priority(model), self._renders(model.tokenizer, place)
        template_used = renders and not model.targets
        for index, target in enumerate(model.targets):
            here = (*place, "targets", index)
            backend = self._backend_named(
                target.backend, here if here in self._mistakes.written else (*here, "backend")
            )
            self._tokenizer(target.tokenizer, (*here, "tokenizer"))
            if target.when:
                self._headers(target.when.headers, (*here, "when", "headers"))
            inherits = target.priority == first
            local = self._renders(target.tokenizer, here) or (inherits and renders and not target.tokenizer)
            template_used |= inherits and local
            if target.chat_template and not local:
                self._refuse_template(here)
            has_template = local and (target.chat_template or (inherits and model.chat_template))
            if has_template and backend and backend.type == "embedded":
                owner = here if target.chat_template else place
                self._add((*owner, "chat_template"), "does not apply to a backend of the type embedded")
        if model.chat_template and not template_used:
            self._refuse_template(place)

    def _may_have(self, value: object, place: Place) -> bool:
        return value is not None or self._mistakes.is_spoiled(place)

    def _renders(self, tokenizer: str | None, owner: Place) -> bool:
        return is_hugging_face(tokenizer) or self._mistakes.is_spoiled((*owner, "tokenizer"))

    def _refuse_template(self, owner: Place) -> None:
        self._add((*owner, "chat_template"), "needs a `tokenizer` that is a Hugging Face id, folder or file")

    def _backend_named(self, name: str, place: Place) -> BackendSettings | None:
        backends = self._config.backends
        if name not in backends and not self._mistakes.is_spoiled(("backends", name)):
            shown = self._mistakes.quote(place, name)
            self._add(place, f"{shown} is not one of the backends{offer(name, backends)}")
        return backends.get(name)

    def _tokenizer(self, source: str | None, place: Place) -> None:
        kind, colon, rest = (source or "").partition(":")
        if not colon:
            return
        if kind == "backend":
            backend = self._backend_named(rest, place)
            if backend and backend.type not in _CAN_TOKENIZE:
                self._add(place, f"the type {backend.type} cannot tokenize. {', '.join(_CAN_TOKENIZE)} can")
        elif kind == "tiktoken" and not rest.isidentifier():
            self._add(place, "must name an encoding, as in tiktoken:o200k_base")
        elif kind == "grpc":
            try:
                values.grpc_address(rest)
            except ValueError as error:
                self._add(place, str(error))

    def _default_model(self) -> None:
        name = self._config.default_model
        if name is not None and is_pattern(name):
            self._add(("default_model",), "must be a name, not a pattern")
        elif name is not None:
            self._model_named(name, ("default_model",))

    def _model_named(self, name: str, place: Place) -> None:
        models = self._config.models
        if not _reached(name, models) and not self._lost("models"):
            self._add(place, f"{self._mistakes.quote(place, name)} matches no model{offer(name, models)}")

    def _secret(self, name: str, key: KeySettings, owners: dict[str, str]) -> None:
        place = ("keys", name, "key" if key.key_sha256 is None else "key_sha256")
        secret = key.key.get_secret_value() if key.key else ""
        digest = key.key_sha256 or hashlib.sha256(secret.encode()).hexdigest()
        if key.key is not None and key.key_sha256 is not None:
            self._add(place, "cannot be set together with key")
        elif digest == _EMPTY_KEY:
            if not self._mistakes.is_spoiled(("keys", name, "key_sha256")):
                self._add(place, "is empty or missing. A client key needs a secret in key or key_sha256")
        elif (owner := owners.setdefault(digest, name)) != name:
            self._add(place, f"is the same secret as that of {owner!r}")

    def _allowed_models(self, key: KeySettings, place: Place) -> None:
        if place in self._mistakes.blanks:
            # Commenting out the last item of the list must not open every model.
            self._add(place, "has no value. Write [] for no model, or remove it for all")
        for index, name in enumerate(key.models or ()):
            self._model_named(name, (*place, index))

    def _limits(self, key: KeySettings, place: Place) -> None:
        config = self._config
        limited = key.limits is not None and any(value for _, value in key.limits)
        if not self._may_have(config.store, ("store",)):
            if limited and config.server.workers > 1:
                self._add((*place, "limits"), "with several workers, limits need a `store` to be shared in")
            if key.budget:
                self._add((*place, "budget"), "needs a `store`, so that spending survives a restart")
        if key.budget and (unpriced := self._unpriced(key)):
            self._add((*place, "budget"), f"needs a price on every target that the key may use: {unpriced}")

    def _unpriced(self, key: KeySettings) -> str:
        models, missing = self._config.models, []
        allowed = ["*"] if key.models is None else key.models
        for name in dict.fromkeys(name for entry in allowed for name in _reached(entry, models)):
            model = models[name]
            priced = self._may_have(model.price, ("models", name, "price"))
            for index, target in enumerate(model.targets):
                place = ("models", name, "targets", index)
                inherited = priced and target.priority == first_priority(model)
                if not inherited and not self._may_have(target.price, (*place, "price")):
                    missing.append(f"{spell(place)} ({target.backend})")
        return ", ".join(missing)


def _reached(wanted: str, models: Collection[str]) -> list[str]:
    """The models that a name, or some name that fits a pattern, is routed to."""
    if not is_pattern(wanted) and wanted in models:
        return [wanted]
    # A pattern that takes every wanted name hides all that are shorter.
    longest = max((len(name) for name in models if is_pattern(name) and matches(name, wanted)), default=0)
    return [
        name for name in models if _overlap(wanted, name) and (len(name) >= longest or not is_pattern(name))
    ]


def _overlap(one: str, other: str) -> bool:
    if not (is_pattern(one) and is_pattern(other)):
        return matches(one, other) or matches(other, one)
    # Between its first and last star, each pattern has room for whatever the other needs.
    (start, *_, end), (other_start, *_, other_end) = one.split("*"), other.split("*")
    starts_agree = start.startswith(other_start) or other_start.startswith(start)
    return starts_agree and (end.endswith(other_end) or other_end.endswith(end))
