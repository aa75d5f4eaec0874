"""The models that clients may name, and the targets behind each."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from gateway.auth.keys import Key
from gateway.config.defaults import AUTO
from gateway.config.fallbacks import aliases_of
from gateway.config.schema import FallbackTarget, ModelSettings, TargetSettings
from gateway.core.errors import invalid_request, model_not_found
from gateway.core.patterns import best_match, is_pattern, substitute
from gateway.counting.counter import TargetSources
from gateway.limits.pricing import Pricing
from gateway.routing.pool import Pool
from gateway.tokenization.source import TokenSource

MAX_MODEL_NAME = 2048
"""Long enough for a Bedrock ARN."""


@dataclass(slots=True, eq=False)
class Target:
    settings: TargetSettings
    pool: Pool
    sources: TargetSources
    pattern: str = ""
    """Its model's name in the configuration."""
    tier: tuple[int, bool, int, bool] = field(init=False)
    """Lower goes first. Targets of one tier share the load."""

    fallback: str | None = field(init=False)
    """The fallback model that it comes from, if it is not its model's own."""
    clamps_max_tokens: bool = field(init=False)
    caches_prompts: bool = field(init=False)
    """This and `clamps_max_tokens` are set where its fallback model asks for them."""
    pricing: Pricing = field(init=False)
    tokenizer_name: str | None = field(init=False)
    """With `tokenizer: auto`, the one that was learned."""
    _payload_key: str = field(init=False)

    def __post_init__(self) -> None:
        settings = self.settings
        self.fallback, depth = None, 0
        self.clamps_max_tokens = self.caches_prompts = False
        if isinstance(settings, FallbackTarget):
            self.fallback, depth = settings.fallback, settings.depth
            self.clamps_max_tokens, self.caches_prompts = settings.clamp_max_tokens, settings.cache_prompts
        self.tier = (depth, settings.when is None, settings.priority, settings.weight == 0)
        self.pricing = Pricing(settings.price, self.pool.backend.settings)
        name = None if settings.tokenizer == AUTO else settings.tokenizer
        self.use_tokenizer(self.sources.tokenizer, name or self.pool.backend.own_tokenizer)

    def use_tokenizer(self, tokenizer: TokenSource | None, name: str | None) -> None:
        settings, backend = self.settings, self.pool.backend
        self.sources.tokenizer, self.tokenizer_name = tokenizer, name
        # Without a tokenizer of its own, a fallback may have another vocabulary under the same name.
        counting = settings.priority if tokenizer is None else tokenizer.identity
        codecs = [id(codec) for codec in backend.codecs.values()]
        changes = (settings.body, self.clamps_max_tokens, self.caches_prompts)
        self._payload_key = repr((backend.settings.type, codecs, settings.model, changes, name, counting))

    @property
    def payload_key(self) -> str:
        """Targets with the same key are sent the same payload, and count it alike."""
        backend = self.pool.backend
        return self._payload_key + backend.name if backend.repairer.has_learned else self._payload_key

    def model_for(self, requested: str) -> str:
        return substitute(self.settings.model, self.pattern, requested) if self.settings.model else requested

    def window(self, requested: str) -> int | None:
        return self.window_of(self.model_for(requested))

    def window_of(self, model: str) -> int | None:
        """`model` is the backend's name for it."""
        return self.settings.context_window or self.pool.windows.get(model)

    def accepts(self, headers: Mapping[str, str], key: Key | None) -> bool:
        if self.fallback and key is not None and not key.may_use(self.fallback):
            return False
        if (when := self.settings.when) is None:
            return True
        return (
            all(headers.get(name) == value for name, value in (when.headers or {}).items())
            and (when.keys is None or (key is not None and key.name in when.keys))
            and (
                when.teams is None
                or (key is not None and key.team is not None and key.team.name in when.teams)
            )
        )


@dataclass(slots=True)
class Model:
    name: str
    """As configured, so perhaps a pattern."""
    settings: ModelSettings
    targets: list[Target]
    sources: TargetSources
    """Its own, for when it has no targets."""
    is_scheduled: bool = field(init=False)
    """Its requests may have to wait for a replica."""

    def __post_init__(self) -> None:
        backends = [target.pool.backend.settings for target in self.targets]
        is_limited = any(backend.max_concurrent or backend.limits for backend in backends)
        self.is_scheduled = is_limited or self.settings.balance == "tokens"

    def targets_for(self, headers: Mapping[str, str], key: Key | None) -> list[Target]:
        targets = [target for target in self.targets if target.accepts(headers, key)]
        if not targets:
            raise invalid_request("No target of this model serves this caller with these headers.", "model")
        return targets

    def window(self, requested: str) -> int | None:
        """The longest prompt and answer that any target which serves all its callers is known to take."""
        own = [target for target in self.targets if target.settings.when is None and not target.fallback]
        windows = [target.window(requested) for target in own]
        return max(filter(None, windows), default=self.settings.context_window)


class Catalog:
    def __init__(self, models: list[Model], default: str | None) -> None:
        self.models = models
        self._by_name = {model.name: model for model in models}
        self._aliases = aliases_of({model.name: model.settings for model in models})
        self.default = default and self.resolve(default)

    def resolve(self, name: str) -> str:
        """The model's own name, if this is an alias."""
        return self._aliases.get(name, name)

    def find(self, name: str, key: Key | None) -> Model:
        """A model that the key may not use looks like one that does not exist."""
        found = best_match(self._by_name, name) if len(name) <= MAX_MODEL_NAME else None
        if found is None or (key is not None and not key.may_use(name)):
            raise model_not_found(name)
        return self._by_name[found]

    def listed_for(self, key: Key | None) -> list[Model]:
        named = [model for model in self.models if not is_pattern(model.name)]
        return [model for model in named if key is None or key.may_use(model.name)]
