"""LiteLLM's three lists of fallbacks, as each model's `fallbacks`."""

from collections.abc import Iterable

from gateway.cli.litellm.models import NO_SUCH_MODEL, Model, Models, find_model
from gateway.cli.litellm.setting import Setting
from gateway.config.values import Name
from gateway.core.patterns import best_match, is_pattern

_EVERY_MODEL = "*"

_Rules = dict[str, list[str]]


def add_fallbacks(models: Models, root: Setting) -> None:
    def setting(name: str) -> Setting:
        return root["router_settings"][name] or root["litellm_settings"][name]

    on_failure = _rules(setting("fallbacks"), models)
    if _EVERY_MODEL not in on_failure:
        on_failure[_EVERY_MODEL] = _names(setting("default_fallbacks").items(), models)
    on_overflow = _rules(overflow := setting("context_window_fallbacks"), models)
    if any(on_overflow.values()):
        overflow.note("These are now `fallbacks`, which also serve after other failures.")

    for name, model in models.items():
        listed = [*_listed(name, on_failure), *_listed(name, on_overflow)]
        model.fallbacks = [each for each in dict.fromkeys(listed) if each != name]
    chains = {name: _reachable(name, models) for name in models}
    originals = dict(models)
    for name, chain in chains.items():
        if name in chain:
            models[name] = _with_targets_of(
                originals[name], [originals[each] for each in chain if each != name]
            )
            source = setting("fallbacks") or setting("default_fallbacks") or overflow
            source.note(f"Fallbacks cannot form a cycle, so those of {name} are targets of its own.")
    for name, model in models.items():
        # LiteLLM retries each fallback afresh. Here one count covers all targets, so it must reach the last.
        targets = [target for each in (name, *_reachable(name, models)) for target in models[each].targets]
        if model.fallbacks or model.targets[-1]["priority"]:
            model.attempts = max(model.attempts, len(targets))


def _rules(section: Setting, models: Models) -> _Rules:
    rules: _Rules = {}
    for item in section.items():
        if not isinstance(item.content, dict):
            rules.setdefault(_EVERY_MODEL, []).extend(_names([item], models))
            continue
        for key, listed in item.entries().items():
            name = key if key == _EVERY_MODEL else find_model(listed.check_key(Name), models)
            if name is None:
                listed.leave_out(NO_SUCH_MODEL)
            elif name in rules:
                listed.leave_out("An earlier entry has this model's fallbacks.")
            else:
                rules[name] = _names(listed.items(), models)
    return rules


def _names(items: Iterable[Setting], models: Models) -> list[str]:
    names = []
    for item in items:
        wanted = (item["model"] if isinstance(item.content, dict) else item).take_literal(Name)
        if wanted and is_pattern(wanted):
            item.leave_out("A fallback must be a name, not a pattern.")
        elif name := find_model(wanted, models):
            names.append(name)
        else:
            item.leave_out(item.reason or NO_SUCH_MODEL)
    return names


def _listed(name: str, rules: _Rules) -> list[str]:
    return rules.get(best_match(rules, name) or "", [])


def _reachable(start: str, models: Models) -> list[str]:
    """In the order in which the gateway tries them. On a cycle, `start` is among them."""
    found = list(models[start].fallbacks)
    for name in found:
        found += [each for each in models[name].fallbacks if each not in found]
    return found


def _with_targets_of(model: Model, fallbacks: list[Model]) -> Model:
    targets, guardrails = list(model.targets), list(model.guardrails)
    for fallback in fallbacks:
        shift = targets[-1]["priority"] + 1
        targets += [each | {"priority": each["priority"] + shift} for each in fallback.targets]
        guardrails += [each for each in fallback.guardrails if each not in guardrails]
    return Model(targets, model.attempts, guardrails, model.aliases)
