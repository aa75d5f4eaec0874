"""What `gateway check` finds out about one target, or about a model that has none."""

import asyncio
from dataclasses import dataclass, field

from gateway.backends.base import Backend
from gateway.cli.comparison import compare_probes
from gateway.config.defaults import AUTO
from gateway.config.vendors import PRICE_SOURCES
from gateway.core.errors import GatewayError, SetupError
from gateway.core.patterns import is_pattern
from gateway.core.tokens import PromptQuery
from gateway.counting.auto import learn
from gateway.counting.probes import probes, text_probe_queries
from gateway.endpoints.generation import CHAT
from gateway.pipeline.auto_tokenizers import adopt
from gateway.routing.catalog import Model, Target
from gateway.tokenization.source import TokenSource
from gateway.wire.json_object import JsonObject

TIMEOUT = 60.0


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
    notes: list[str] = field(default_factory=list)
    """Printed below the table. They do not make the check fail."""

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.reachable, self.key, self.present, self.window, self.counts


async def examine(model: Model, target: Target | None) -> Report:
    if target is None:
        fault = await _try_tokenizer(model.sources.tokenizer, model.name)
        window = Finding(str(model.settings.context_window or "unknown"))
        return Report(model.name, None, window=window, counts=fault or Finding("works", True))
    backend, name = target.pool.backend, target.model_for(model.name)
    fault = await _try_tokenizer(target.sources.tokenizer, name)
    report = Report(model.name, backend.name, counts=fault or Finding())
    report.notes += await _price_notes(target, name)
    try:
        async with asyncio.timeout(TIMEOUT):
            await _inspect_backend(report, backend, name, target.settings.context_window)
            if model.settings.balance == "tokens" and backend.metric_names is not None:
                report.notes += await _try_load(backend)
            if fault is None and report.present.ok is not False and not is_pattern(name):
                if target.settings.tokenizer == AUTO and not await _learn(report, target, name):
                    return report
                report.counts = await _compare(report, target, name)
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


async def _price_notes(target: Target, name: str) -> list[str]:
    """An engine has a price only if its operator wants one, so that is worth no note."""
    if target.pool.backend.settings.type not in PRICE_SOURCES or is_pattern(name):
        return []
    if not target.pricing.is_loaded:
        await target.pricing.load()
    note = f"{name!r} has no listed price, so no key with a budget is sent there. Set `price`."
    return [note] if target.pricing.rates(name) is None else []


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
    chats = text_probe_queries().values()
    for chat in chats:
        try:
            await tokenizer.count(chat, name, {})
        except GatewayError as error:
            if error.status != 400:
                raise
            refusals.append(error.message)
    return refusals[0] if len(refusals) == len(chats) else None


async def _inspect_backend(
    report: Report, backend: Backend, name: str, configured_window: int | None
) -> None:
    listed = await backend.models()
    if listed is None:
        await backend.probe()
    report.reachable = YES
    report.key = UNKNOWN if listed is None else YES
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


async def _try_load(backend: Backend) -> list[str]:
    try:
        await backend.load()
    except GatewayError as error:
        unseen = "it reports no load at /metrics, so traffic that bypasses the gateway is unseen."
        return [f"{unseen} {error.message[:200]}"]
    return []


async def _learn(report: Report, target: Target, name: str) -> bool:
    """Returns whether the target now has a tokenizer."""
    if target.sources.tokenizer is None:
        try:
            adopt(target, await learn(target.pool.backend, name, target.settings.chat_template))
        except SetupError as error:
            detail = f"tokenizer: auto found none, so the backend counts. {error}"
            report.counts = Finding("none", None, detail)
            return False
        report.notes.append(f"tokenizer: auto found {target.tokenizer_name}.")
    return True


async def _try_counting(backend: Backend, name: str) -> tuple[Finding, Finding]:
    """Check the key and the model by counting tokens, for a provider that lists no models."""
    payload = backend.encode(CHAT.parse(JsonObject(probes()["one turn"])), name)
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


async def _compare(report: Report, target: Target, name: str) -> Finding:
    if target.sources.tokenizer is None:
        return Finding()
    found = await compare_probes(target, name)
    report.notes += found.differences
    if found.left_to_backend and found.compared:
        report.notes.append(f"the backend is asked to count {', '.join(found.left_to_backend)}.")
    if found.differences:
        return Finding("differ", False)
    return Finding("equal", True) if found.compared else Finding("estimates")
