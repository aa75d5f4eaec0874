"""Groups the deployments of one `model_name` into a model, with their weights, order and aliases."""

from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field

from gateway.cli.litellm.deployments import Deployment
from gateway.cli.litellm.setting import Setting
from gateway.cli.litellm.targets import convert_target
from gateway.cli.litellm.writing import Section, without_empty
from gateway.config.schema import ModelSettings
from gateway.config.values import Name
from gateway.core.patterns import best_match, is_pattern, substitute

NO_SUCH_MODEL = "It names no model that was carried over."

_Weight = Annotated[float, Field(ge=0, le=10**9)]
_Retries = Annotated[int, Field(ge=0, le=10**6)]
_BALANCES = {"simple-shuffle": None, "least-busy": "least_busy"}
_DEFAULT_ATTEMPTS: int = ModelSettings.model_fields["attempts"].default


@dataclass
class Model:
    targets: list[Section]
    """Each has its `backend`, `model` and `priority`, even where those are the default."""
    attempts: int
    guardrails: list[str]
    aliases: list[str] = field(default_factory=list)
    fallbacks: list[str] = field(default_factory=list)


Models = dict[str, Model]


def convert_models(
    deployments: list[Deployment], backends: list[str], guardrails: list[list[str]], root: Setting
) -> Models:
    """`backends` and `guardrails` have an item for each deployment."""
    groups: dict[str, list[int]] = {}
    for index, deployment in enumerate(deployments):
        groups.setdefault(deployment.name, []).append(index)
    models = {}
    for name, indexes in groups.items():
        group = [deployments[index] for index in indexes]
        models[name] = Model(
            _targets(group, [backends[index] for index in indexes], root),
            _attempts(group, root),
            list(dict.fromkeys(each for index in indexes for each in guardrails[index])),
        )
    for aliases in root["router_settings"]["model_group_alias"], root["litellm_settings"]["model_alias_map"]:
        for alias in aliases.entries().values():
            _add_alias(alias, models)
    return models


def find_model(name: str | None, models: Models) -> str | None:
    """The entry that serves a name. One that only a pattern serves is given an entry of its own."""
    if name is None or name in models:
        return name
    if owner := next((owner for owner, model in models.items() if name in model.aliases), None):
        return owner
    if is_pattern(name) or (pattern := best_match(models, name)) is None:
        return None
    like = models[pattern]
    targets = [each | {"model": substitute(each["model"], pattern, name).strip()} for each in like.targets]
    if not all(each["model"] for each in targets):
        return None
    models[name] = Model(targets, like.attempts, list(like.guardrails))
    return name


def models_section(models: Models, root: Setting) -> Section:
    strategy = root["router_settings"]["routing_strategy"]
    balance = _BALANCES[strategy.take().strip()] if strategy.peek() in _BALANCES else None
    return {
        name: without_empty(
            aliases=model.aliases,
            balance=balance if len(model.targets) > 1 else None,
            attempts=None if model.attempts == _DEFAULT_ATTEMPTS else model.attempts,
            targets=[_without_defaults(target, name) for target in model.targets],
            fallbacks=model.fallbacks,
            guardrails=model.guardrails,
        )
        for name, model in models.items()
    }


def _targets(group: list[Deployment], backends: list[str], root: Setting) -> list[Section]:
    orders = [each.limit("order").take_literal(int) for each in group]
    # LiteLLM prefers any deployment that has an order to those that have none.
    levels = [*sorted(set(orders) - {None}), None]
    targets = []
    for priority, level in enumerate(levels):
        members = [index for index, order in enumerate(orders) if order == level]
        weights = _weights([group[index] for index in members], root)
        for index, weight in zip(members, weights, strict=True):
            routing = {"backend": backends[index], "model": group[index].model, "priority": priority}
            targets.append(routing | {"weight": weight} | convert_target(group[index]))
    return targets


def _weights(peers: list[Deployment], root: Setting) -> list[float | str]:
    """LiteLLM's shuffle goes by `weight`, or else `rpm`, or else `tpm`. A peer without that gets 0."""
    weights = [each["weight"].take(_Weight) for each in peers]
    if root["router_settings"]["routing_strategy"].peek() in ("", "simple-shuffle"):
        for name in "rpm", "tpm":
            if not any(weights):
                weights = [each.limit(name).take(float) for each in peers]
    if len(set(weights)) == 1 or not any(weights):
        return [1] * len(peers)
    return [min(weight, 10**9) if isinstance(weight, float) else weight or 0 for weight in weights]


def _attempts(group: list[Deployment], root: Setting) -> int:
    default = root["router_settings"]["num_retries"] or root["litellm_settings"]["num_retries"]
    retries = [
        (each["num_retries"] or each["max_retries"] or default).take_literal(_Retries) for each in group
    ]
    return max(_DEFAULT_ATTEMPTS if count is None else count + 1 for count in retries)


def _add_alias(alias: Setting, models: Models) -> None:
    if (name := alias.check_key(Name)) is None:
        return
    wanted = (alias["model"] if isinstance(alias.content, dict) else alias).take_literal(Name)
    if name in models or any(name in model.aliases for model in models.values()):
        alias.leave_out("A model already has this name.")
    elif is_pattern(name) or is_pattern(wanted or "") or "os.environ/" in name:
        alias.leave_out("Neither an alias nor its model can be a pattern.")
    elif wanted == name or (owner := find_model(wanted, models)) is None:
        alias.leave_out(alias.reason or NO_SUCH_MODEL)
    else:
        models[owner].aliases.append(name)


def _without_defaults(target: Section, name: str) -> Section | str:
    defaults = {"model": name, "priority": 0, "weight": 1}
    kept = {key: value for key, value in target.items() if value != defaults.get(key)}
    return kept if len(kept) > 1 else str(target["backend"])
