"""`tokenizer: auto`: finds the tokenizer that an engine runs with, and proves it against that engine."""

import asyncio
import re
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from os.path import exists
from pathlib import Path
from typing import TypeVar

from gateway.backends.base import Backend
from gateway.core.errors import GatewayError, SetupError
from gateway.core.tokens import PromptQuery, Query, Tokenized
from gateway.counting.local import LocalSource
from gateway.counting.probes import IMAGE_PROBE, describe_difference, probe_queries, text_probe_queries
from gateway.counting.trust import PromptKind, kind_of
from gateway.tokenization.loading import load_tokenizer
from gateway.tokenization.source import TokenSource

T = TypeVar("T")

TIMEOUT = 30.0
"""Seconds that each call to the engine may take."""
_DOWN_STATUSES = (502, 503, 504)
_TEXT = PromptQuery(prompt="Größe 1234567?\n\n123  def f(x): return x['a'] # DON'T cafe\u0301 你好，世界 🙂 ")
_REPOSITORY = re.compile(r"(\w[\w.-]*/\w[\w.-]*?)(?:-gguf)?(?::[\w.-]+)?", re.IGNORECASE)
"""A repository of GGUF files has no tokenizer.json, but is usually named after one that has."""
_IN_HUB_CACHE = re.compile(r"/models--([\w.-]+?)--([\w.-]+)/snapshots/")


@dataclass(frozen=True, slots=True)
class Learned:
    name: str
    """The repository or path that it was loaded from."""
    source: LocalSource
    unproven: set[PromptKind]
    """The kinds of chats that could not be compared, because one side did not count them."""
    images_differ: bool


@dataclass(slots=True)
class Comparison:
    agreed: set[PromptKind] = field(default_factory=set)
    difference: str | None = None
    """The first one that was found."""


async def learn(backend: Backend, model: str, chat_template: Path | None) -> Learned:
    """Raises a `SetupError` that says why there is none, or a `GatewayError` if the engine is down."""
    if (engine := backend.tokenizer) is None:
        raise SetupError(f"A backend of the type {backend.settings.type} cannot be asked for tokens.")
    async with asyncio.timeout(TIMEOUT):
        origins = await engine.origins(model)
        reported = chat_template or await _reported_template(engine, model)
    if await _ask(engine, _TEXT, model) is None:
        raise SetupError(
            "The backend does not tokenize for this model, so no tokenizer can be compared with it."
        )

    failures = []
    for name in dict.fromkeys(_candidates([*origins, model])):
        # The template that an engine reports need not be what it renders with, as for DeepSeek.
        for template in dict.fromkeys([reported, chat_template]):
            load = partial(load_tokenizer, name, template, backend.render_style)
            try:
                source = LocalSource(await _in_daemon_thread(load))
            except SetupError as error:
                failures.append(f"{error}.")
                continue
            if (texts := await compare_texts(source, engine, model)).difference is None:
                chats = probe_queries()
                image = await _compare(source, engine, model, {IMAGE_PROBE: chats[IMAGE_PROBE]})
                unproven = set(map(kind_of, chats.values())) - texts.agreed - image.agreed
                return Learned(name, source, unproven, image.difference is not None)
            failures.append(f"The tokenizer {name!r} is not the engine's: {texts.difference}")
    if failures:
        raise SetupError(failures[0])
    named = ", ".join(repr(origin[:200]) for origin in origins) or "no model"
    raise SetupError(f"It names {named}, which is neither on this machine nor a Hugging Face id.")


async def compare_texts(source: TokenSource, engine: TokenSource, model: str) -> Comparison:
    """Compare the two on a text, and on every probe but the image."""
    return await _compare(source, engine, model, {"a text": _TEXT, **text_probe_queries()})


async def _compare(
    source: TokenSource, engine: TokenSource, model: str, queries: dict[str, Query]
) -> Comparison:
    """Skips a query that the gateway can only estimate, since the engine will be asked to count those."""
    found = Comparison()
    for label, query in queries.items():
        if (ours := await _ask(source, query, model)) and (theirs := await _ask(engine, query, model)):
            if difference := await describe_difference(ours, theirs, source, model):
                found.difference = f"for {label}, {difference}"
                break
            found.agreed.add(kind_of(query))
    return found


async def _ask(source: TokenSource, query: Query, model: str) -> Tokenized | None:
    """None if it only estimates, refuses the query or fails on it."""
    try:
        async with asyncio.timeout(TIMEOUT):
            result = await source.tokenize(query, model, {})
    except GatewayError as error:
        if error.status in _DOWN_STATUSES or 400 < error.status < 500:
            raise
        return None
    return None if result.origin == "estimate" else result


async def _reported_template(engine: TokenSource, model: str) -> str | None:
    try:
        template = (await engine.info(model, {})).get("chat_template")
    except GatewayError as error:
        if error.fault in ("connect", "first_byte", "broken"):
            raise
        return None
    return template if isinstance(template, str) else None


def _candidates(origins: list[str]) -> Iterator[str]:
    """An engine's paths are of use only where the gateway sees the same files."""
    for origin in origins:
        if ("/" in origin or origin.endswith(".gguf")) and exists(origin):
            yield origin
        cached = _IN_HUB_CACHE.search(origin)
        if repository := _REPOSITORY.fullmatch("/".join(cached.groups()) if cached else origin):
            yield repository[1]


async def _in_daemon_thread(work: Callable[[], T]) -> T:
    """A download in the loop's own executor would hold up the gateway's exit."""
    future = Future[T]()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except Exception as error:
                future.set_exception(error)

    threading.Thread(target=run, name="load-tokenizer", daemon=True).start()
    return await asyncio.wrap_future(future)
