"""`aliases` and `fallbacks`: their rules, and the targets that a model gains from its fallbacks."""

from collections.abc import Iterator, Mapping

from gateway.config.errors import ErrorCollector, suggestion
from gateway.config.schema import FallbackTarget, ModelSettings
from gateway.core.patterns import best_match, is_pattern, substitute

Models = Mapping[str, ModelSettings]

_CARRIED_OVER = ("guardrails", "clamp_max_tokens", "cache_prompts")


def check_names(models: Models, errors: ErrorCollector) -> None:
    owners = {name: name for name in models}
    for name, model in models.items():
        for index, alias in enumerate(model.aliases):
            loc = ("models", name, "aliases", index)
            if is_pattern(name) or is_pattern(alias):
                errors.add(loc, "neither an alias nor its model can be a pattern")
            elif alias in models or owners.setdefault(alias, name) != name:
                errors.add(loc, f"{errors.quote(loc, alias)} already names the model {owners[alias]!r}")
    aliases = aliases_of(models)
    for name, model in models.items():
        for index, fallback in enumerate(model.fallbacks):
            loc = ("models", name, "fallbacks", index)
            found = best_match(models, aliases.get(fallback, fallback))
            if not model.targets:
                errors.add(loc, "only a model that has targets can have fallbacks")
            elif is_pattern(fallback):
                errors.add(loc, "must be a name, not a pattern")
            elif found is None and not errors.has_removed_entries("models", models):
                shown = errors.quote(loc, fallback)
                errors.add(loc, f"{shown} matches no model{suggestion(fallback, models)}")
            elif found is not None and not models[found].targets:
                errors.add(loc, "that model has no targets")
            elif found == name or name in (each for _, each in _reachable(found or "", models, aliases)):
                errors.add(loc, f"leads back to {name!r}. Fallbacks cannot form a cycle")


def aliases_of(models: Models) -> dict[str, str]:
    return {alias: name for name, model in models.items() for alias in model.aliases}


def with_fallback_targets(models: Models) -> dict[str, ModelSettings]:
    """Each fallback's targets follow, in priorities of their own and with their own model's settings."""
    aliases, extended = aliases_of(models), dict(models)
    for name, model in models.items():
        targets = list(model.targets)
        for depth, (fallback, found) in enumerate(_reachable(name, models, aliases), 1):
            own = models[found].targets
            shift = max(each.priority for each in targets) + 1 - min(each.priority for each in own)
            origin = {"fallback": fallback, "depth": depth}
            origin |= {setting: getattr(models[found], setting) for setting in _CARRIED_OVER}
            for each in own:
                moved = {
                    "model": substitute(each.model or fallback, found, fallback),
                    "priority": each.priority + shift,
                }
                targets.append(FallbackTarget.model_construct(None, **dict(each) | moved | origin))
        extended[name] = model.model_copy(update={"targets": targets})
    return extended


def _reachable(start: str, models: Models, aliases: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Each fallback's name and its entry in `models`: a model's own first, and then theirs."""
    seen, entries = set(), [start] if start in models else []
    for entry in entries:
        for listed in models[entry].fallbacks:
            name = aliases.get(listed, listed)
            if name not in seen and (found := best_match(models, name)) is not None:
                seen.add(name)
                entries.append(found)
                yield name, found
