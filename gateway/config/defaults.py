"""Fills in what the file leaves implicit: inherited settings, the default model, and `--backend` targets."""

from collections.abc import Mapping

from gateway.config.fallbacks import with_fallback_targets
from gateway.config.schema import Config, ModelSettings, TargetSettings, TokenSettings
from gateway.config.tokenizer_names import is_hugging_face
from gateway.core.patterns import is_pattern

AUTO = "auto"
"""As a `tokenizer`: learn it from the engine."""


def first_priority(model: ModelSettings) -> int:
    return min((target.priority for target in model.targets), default=0)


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
        added = []
        for backend in backends:
            if backend not in known and backend in config.backends:
                tokenizer = None if model.tokenizer else default_tokenizer(config.backends[backend].type)
                added.append(TargetSettings(backend=backend, priority=first, tokenizer=tokenizer))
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
