"""`tokenizer: auto`: finds the tokenizer that an engine runs with, and proves it against that engine."""

import asyncio
import re
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from os.path import exists, isabs
from pathlib import Path
from typing import TypeVar

from gateway.backends.base import Backend
from gateway.core.errors import GatewayError, SetupError
from gateway.core.tokens import PromptQuery, Query, Tokenized
from gateway.counting.local import LocalSource
from gateway.counting.probes import IMAGE_PROBE, describe_difference, probes
from gateway.protocols.openai.queries import chat_query
from gateway.tokenization.loading import load_tokenizer
from gateway.tokenization.source import TokenSource
from gateway.wire.json_object import JsonObject

T = TypeVar("T")

TIMEOUT = 30.0
"""For each call to the engine."""
_TEXT = PromptQuery(prompt="Größe 1234567?\n\n123  def f(x): return x['a'] # DON'T cafe\u0301 你好，世界 🙂 ")
_REPOSITORY = re.compile(r"(\w[\w.-]*/\w[\w.-]*?)(?:-gguf)?(?::[\w.-]+)?", re.IGNORECASE)
"""A repository of GGUF files has no tokenizer.json, but is usually named after one that has."""
_IN_HUB_CACHE = re.compile(r"/models--([\w.-]+?)--([\w.-]+)/snapshots/")


@dataclass(frozen=True, slots=True)
class Learned:
    name: str
    """The repository or path that it was loaded from."""
    source: LocalSource
    images_differ: bool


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
            try:
                source = LocalSource(
                    await _in_daemon_thread(partial(load_tokenizer, name, template, backend.render_style))
                )
            except SetupError as error:
                failures.append(f"{error}.")
                continue
            if (difference := await find_difference(source, engine, model)) is None:
                image = chat_query(JsonObject(probes()[IMAGE_PROBE]))
                return Learned(name, source, await _compare(source, engine, image, model) is not None)
            failures.append(f"The tokenizer {name!r} is not the engine's: {difference}")
    named = ", ".join(repr(origin[:200]) for origin in origins) or "no model"
    raise SetupError(
        failures[0]
        if failures
        else f"It names {named}, which is neither on this machine nor a Hugging Face id."
    )


async def find_difference(source: TokenSource, engine: TokenSource, model: str) -> str | None:
    """On a text and on the probes without images."""
    chats = {label: chat_query(JsonObject(body)) for label, body in probes().items() if label != IMAGE_PROBE}
    queries: dict[str, Query] = {"a text": _TEXT, **chats}
    for label, query in queries.items():
        if difference := await _compare(source, engine, query, model):
            return f"for {label}, {difference}"
    return None


async def _compare(source: TokenSource, engine: TokenSource, query: Query, model: str) -> str | None:
    """What the gateway does not count exactly is no difference, since the engine will be asked for that."""
    if (ours := await _ask(source, query, model)) is None or (
        theirs := await _ask(engine, query, model)
    ) is None:
        return None
    return await describe_difference(ours, theirs, lambda tokens: source.detokenize(tokens, False, model, {}))


async def _ask(source: TokenSource, query: Query, model: str) -> Tokenized | None:
    """None if it refuses, or only estimates."""
    try:
        async with asyncio.timeout(TIMEOUT):
            result = await source.tokenize(query, model, {})
    except GatewayError as error:
        if error.status != 400:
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
        if (isabs(origin) or "/" in origin or origin.endswith(".gguf")) and exists(origin):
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
