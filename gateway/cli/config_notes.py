"""What `gateway check` says about settings that are valid, but do less than their author may expect."""

from collections.abc import Iterator, Mapping

from gateway.config.access_checks import allowed_models
from gateway.config.defaults import first_priority
from gateway.config.schema import Config, FallbackTarget, TargetSettings, TeamSettings
from gateway.config.tokenizer_names import is_remote
from gateway.core.patterns import is_pattern
from gateway.pipeline.cache_salt import FIELD

_HONOUR_SALT = ("vllm", "sglang")


def pattern_notes(config: Config) -> Iterator[str]:
    for name, model in config.models.items():
        own = (target for target in model.targets if not isinstance(target, FallbackTarget))
        for target in own:
            if target.model and is_pattern(target.model) and not is_pattern(name):
                yield f"{name} is no pattern, so {target.backend} is sent the name {target.model} with its *."


def scheduling_notes(config: Config) -> Iterator[str]:
    with_ids = set()
    for name, model in config.models.items():
        if model.balance != "tokens":
            continue
        local = {target.backend for target in model.targets if _has_local_tokenizer(target, config)}
        with_ids |= local
        first = (target.backend for target in model.targets if target.priority == first_priority(model))
        if without := [backend for backend in first if backend not in local]:
            yield (
                f"{name} has no local tokenizer on {', '.join(without)}, so balance: tokens works on the "
                "text of its prompts and estimates their tokens. Set `tokenizer` to make it exact."
            )
    for name, backend in config.backends.items():
        if backend.kv_events and name not in with_ids:
            yield (
                f"The kv_events of {name} are not followed. "
                "They need a model with balance: tokens and a local tokenizer."
            )


def _has_local_tokenizer(target: TargetSettings, config: Config) -> bool:
    if target.tokenizer is None:
        return config.backends[target.backend].type == "embedded"
    return not is_remote(target.tokenizer)


def isolation_notes(config: Config, teams: Mapping[str, TeamSettings]) -> Iterator[str]:
    for team, settings in teams.items():
        if not settings.isolate_cache:
            continue
        for model in allowed_models(settings.models, config.models):
            for target in config.models[model].targets:
                if reason := _why_not_isolated(target, config, team):
                    yield f"{model} on {target.backend} cannot honour the isolate_cache of {team}: {reason}."


def _why_not_isolated(target: TargetSettings, config: Config, team: str) -> str | None:
    kind = config.backends[target.backend].type
    if target.when and target.when.teams and team not in target.when.teams:
        return None
    if target.body and FIELD in (*target.body.remove, *target.body.set):
        return f"its body setting changes {FIELD}"
    return None if kind in _HONOUR_SALT else f"the type {kind} is not known to keep a cache for each {FIELD}"
