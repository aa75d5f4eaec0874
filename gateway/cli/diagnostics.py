"""What `gateway check` finds out about one target, or about a model that has none."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from gateway.backends.base import Backend
from gateway.config.defaults import first_priority
from gateway.config.schema import Config, TargetSettings
from gateway.core.errors import GatewayError
from gateway.core.patterns import is_pattern
from gateway.core.tokens import PromptQuery, Tokenized
from gateway.counting.counter import TokenCounter
from gateway.counting.prompts import Prompts, conversation
from gateway.endpoints.generation import CHAT
from gateway.protocols.errors import MALFORMED, malformed_answer
from gateway.protocols.openai.queries import chat_query
from gateway.protocols.payload import Payload
from gateway.routing.catalog import Model, Target
from gateway.tokenization.source import TokenSource
from gateway.wire.json_object import JsonObject

TIMEOUT = 60.0

_WEATHER = {
    "name": "weather",
    "description": "Today's weather <in °C> & wind",
    "parameters": {"type": "object", "properties": {"zone": {"type": "string"}, "city": {"type": "string"}}},
}
PROBES: dict[str, dict[str, Any]] = {
    "one turn": {"messages": [{"role": "user", "content": "Hello"}]},
    "a history": {
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "Größe 12345?\n\n    def f(x): return x"},
            {"role": "assistant", "content": "It's 42 🙂"},
            {"role": "user", "content": "日本語で"},
        ]
    },
    "tools": {
        "messages": [{"role": "user", "content": "Weather in Oslo?"}],
        "tools": [{"type": "function", "function": _WEATHER}],
    },
}


@dataclass(frozen=True)
class Finding:
    word: str = "-"
    ok: bool | None = None
    detail: str | None = None


YES = Finding("yes", True)
UNKNOWN = Finding("unknown")


@dataclass
class Report:
    model: str
    backend: str | None
    reachable: Finding = Finding()
    key: Finding = Finding()
    present: Finding = Finding()
    window: Finding = Finding()
    counts: Finding = Finding()
    load: Finding = Finding()
    """It has no column, and is never a failure."""

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.reachable, self.key, self.present, self.window, self.counts


def scheduling_notes(config: Config) -> Iterator[str]:
    """What the file allows, but makes less of than it could."""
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
    return not target.tokenizer.startswith(("backend:", "grpc:"))


async def examine(model: Model, target: Target | None) -> Report:
    if target is None:
        fault = await _try_tokenizer(model.sources.tokenizer, model.name)
        window = Finding(str(model.settings.context_window or "unknown"))
        return Report(model.name, None, window=window, counts=fault or Finding("works", True))
    backend, name = target.pool.backend, target.model_for(model.name)
    fault = await _try_tokenizer(target.sources.tokenizer, name)
    report = Report(model.name, backend.name, counts=fault or Finding())
    try:
        async with asyncio.timeout(TIMEOUT):
            await _inspect_backend(report, backend, name, target.settings.context_window)
            if model.settings.balance == "tokens" and backend.metric_names is not None:
                report.load = await _try_load(backend)
            if fault is None and report.present.ok is not False and not is_pattern(name):
                report.counts = await _compare(target, name)
    except TimeoutError:
        report.reachable = Finding("no", False, f"it did not answer within {TIMEOUT:g} s.")
    except GatewayError as error:
        if error.status in (401, 403) or error.code == "backend_auth_failed":
            report.reachable, report.key = YES, Finding("no", False, "it refused the gateway's credentials.")
        elif report.reachable.ok and report.present == Finding():
            report.present = Finding("failed", False, error.message)
        elif report.reachable.ok:
            report.counts = Finding("failed", False, error.message)
        else:
            report.reachable = Finding("no", False, error.message)
    return report


async def _try_tokenizer(tokenizer: TokenSource | None, name: str) -> Finding | None:
    """Why it cannot count, if it cannot. It is tried alone, so that no backend is blamed for its faults."""
    if tokenizer is None:
        return None
    if is_pattern(name) and not tokenizer.is_local:
        return Finding()
    try:
        async with asyncio.timeout(TIMEOUT):
            await tokenizer.count(PromptQuery(prompt="Hello"), name, {})
            refusal = await _refusal_of_every_chat(tokenizer, name)
    except TimeoutError:
        return Finding("failed", False, f"its tokenizer did not answer within {TIMEOUT:g} s.")
    except GatewayError as error:
        return Finding("failed", False, error.message)
    if refusal is None:
        return None
    if tokenizer.is_local:
        return Finding("failed", False, f"its chat template fails on every probe. {refusal}")
    # An engine whose model has no chat template does this too, and that is no fault.
    return Finding("no chats", None, f"its tokenizer refuses every chat. {refusal}")


async def _refusal_of_every_chat(tokenizer: TokenSource, name: str) -> str | None:
    refusals = []
    for probe in PROBES.values():
        try:
            await tokenizer.count(chat_query(JsonObject(probe)), name, {})
        except GatewayError as error:
            if error.status != 400:
                raise
            refusals.append(error.message)
    return refusals[0] if len(refusals) == len(PROBES) else None


async def _inspect_backend(
    report: Report, backend: Backend, name: str, configured_window: int | None
) -> None:
    listed = await backend.models()
    if listed is None:
        await backend.probe()
    report.reachable, report.key = YES, UNKNOWN if listed is None else YES
    window = None
    if not is_pattern(name):
        if listed is None:
            report.key, report.present = await _try_counting(backend, name)
        elif await backend.model(name) is not None:
            report.present, window = YES, await backend.context_window(name)
        else:
            names = ", ".join(model.id for model in listed[:10]) or "none"
            report.present = Finding("no", False, f"it does not list {name!r}. It lists: {names}.")
    report.window = Finding(str(configured_window or window or "unknown"))
    if configured_window and window and configured_window > window:
        detail = f"context_window is {configured_window}, but the backend's window is {window}."
        report.window = Finding(str(configured_window), None, detail)


async def _try_load(backend: Backend) -> Finding:
    try:
        await backend.load()
    except GatewayError as error:
        unseen = "it reports no load at /metrics, so traffic that bypasses the gateway is unseen."
        return Finding(detail=f"{unseen} {error.message[:200]}")
    return YES


async def _try_counting(backend: Backend, name: str) -> tuple[Finding, Finding]:
    """Check the key and the model by counting tokens, for a provider that lists no models."""
    payload = backend.encode(CHAT.parse(JsonObject(PROBES["one turn"])), name)
    if not backend.can_count(payload):
        return UNKNOWN, UNKNOWN
    try:
        await backend.count(payload, {})
    except GatewayError as error:
        if error.status == 404:
            return YES, Finding("no", False, error.message)
        if error.status != 400:  # Not every model can be counted.
            raise
        return UNKNOWN, UNKNOWN
    return YES, YES


async def _compare(target: Target, name: str) -> Finding:
    tokenizer, backend = target.sources.tokenizer, target.pool.backend
    if tokenizer is None:
        return Finding()
    counter = TokenCounter(target.sources, backend, name, {})
    compared = 0
    for label, probe in PROBES.items():
        try:
            request = CHAT.parse(JsonObject({**probe, "model": name, "max_completion_tokens": 1}))
            payload = backend.encode(request, name, target.settings.body)
            ours = await tokenizer.tokenize(conversation(request, payload), name, {})
            if ours.origin == "estimate":
                continue
            theirs = await _backend_tokens(counter, backend, payload)
        except GatewayError as error:
            if error.status == 400:  # Not every model takes a system message, or tools.
                continue
            raise
        if theirs is not None and (difference := await _difference(ours, theirs, counter)):
            return Finding("differ", False, f"for {label}, {difference}")
        compared += theirs is not None
    return Finding("equal", True) if compared else Finding("estimates")


async def _backend_tokens(counter: TokenCounter, backend: Backend, payload: Payload) -> Tokenized | None:
    try:
        prompts = Prompts(0, lambda: CHAT.prompts(payload), lambda: payload)
        return (await counter.ask_backend(prompts, "tokenize"))[0]
    except GatewayError as error:
        if not error.is_unsupported:
            raise
    # It cannot count, so generate one token and read the usage.
    try:
        usage = payload.codec.reply(payload, await (await backend.generate(payload, {})).read()).usage
    except MALFORMED as error:
        raise malformed_answer(error) from None
    return Tokenized(count=usage.input, origin="engine") if usage and usage.input is not None else None


async def _difference(ours: Tokenized, theirs: Tokenized, counter: TokenCounter) -> str | None:
    counts = f"the gateway counts {ours.count} tokens and the backend {theirs.count}."
    if ours.tokens is None or theirs.tokens is None:
        return None if ours.count == theirs.count else counts
    for position, (here, there) in enumerate(zip_longest(ours.tokens, theirs.tokens)):
        if here != there:
            before = await _text(counter, ours.tokens[max(0, position - 5) : position])
            here, there = await _describe_token(counter, here), await _describe_token(counter, there)
            place = f"The first token that differs is at {position}, after {before!r}"
            return f"{counts} {place}: {here} in the gateway, {there} in the backend."
    return None


async def _describe_token(counter: TokenCounter, token: int | None) -> str:
    return "the end" if token is None else f"{token} {await _text(counter, [token])!r}"


async def _text(counter: TokenCounter, tokens: list[int]) -> str:
    try:
        return (await counter.detokenize([tokens], False))[0]
    except GatewayError:
        return "?"
