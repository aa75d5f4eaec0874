"""Token ids in and token ids out, on threads of their own, behind a bounded queue."""

import asyncio
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

from msgspec import Struct

from gateway.backends.embedded import model
from gateway.backends.embedded.job_queue import JobQueue
from gateway.core.errors import GatewayError, SetupError

SLOTS = 2
"""Generations at once: enough that one long answer does not hold up everyone."""
MAX_WAITING = 32
_LONG_PROMPT = 2048
"""Reading a prompt takes memory by the square of its length, so longer ones run one at a time."""
_UNSEEDED = 2**32 - 1
"""The seed that CTranslate2 takes to mean none."""
_DOCUMENT_START = 0
"""`<|endoftext|>`. It goes before a one-token prompt, since in int8 the first prediction is noise."""


class Sampling(Struct, frozen=True):
    max_tokens: int
    temperature: float
    top_p: float
    top_k: int
    """0 is no limit, and 1 is greedy."""
    repetition_penalty: float
    seed: int | None
    """None for greedy sampling too, which needs none."""


class Engine:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._generator = self._open(SLOTS)
        self._queue = JobQueue(SLOTS, MAX_WAITING)

    def submit(self, prompt: list[int], sampling: Sampling, on_token: Callable[[int], bool]) -> Future[None]:
        """`on_token` is called on another thread, and ends the generation by returning true."""
        locks = {"long prompt"} if len(prompt) > _LONG_PROMPT else set()
        if sampling.seed is not None:
            locks.add("seed")  # CTranslate2 has one seed for the whole process.
        job = self._queue.submit(partial(self._run, prompt, sampling, on_token), locks)
        if job is None:
            message = f"The embedded model is busy: {MAX_WAITING} requests are already waiting."
            raise GatewayError(429, message, code="rate_limit_exceeded", retry_after=2, fault="status")
        return job

    def _open(self, slots: int) -> Any:
        import ctranslate2

        threads = max(1, min(4, (os.cpu_count() or 1) // SLOTS))
        return ctranslate2.Generator(
            str(self._folder), compute_type=model.COMPUTE_TYPE, inter_threads=slots, intra_threads=threads
        )

    def _run(self, prompt: list[int], sampling: Sampling, on_token: Callable[[int], bool]) -> None:
        if len(prompt) == 1:
            prompt = [_DOCUMENT_START, *prompt]
        with self._generator_for(sampling) as generator:
            _generate(generator, prompt, sampling, on_token)

    @contextmanager
    def _generator_for(self, sampling: Sampling) -> Iterator[Any]:
        import ctranslate2

        if sampling.seed is None:
            yield self._generator
            return
        # A CTranslate2 thread reads the seed only once, so a seed takes a generator with a new thread.
        ctranslate2.set_random_seed(sampling.seed % _UNSEEDED)
        try:
            yield self._open(1)
        finally:
            ctranslate2.set_random_seed(_UNSEEDED)


def _generate(generator: Any, prompt: list[int], sampling: Sampling, on_token: Callable[[int], bool]) -> None:
    generator.generate_batch(
        [[str(token) for token in prompt]],
        include_prompt_in_result=False,
        max_length=sampling.max_tokens,
        sampling_temperature=sampling.temperature,
        sampling_topp=sampling.top_p,
        sampling_topk=sampling.top_k,
        repetition_penalty=sampling.repetition_penalty,
        callback=lambda step: on_token(step.token_id),
    )


async def shared_engine() -> Engine:
    """The process has one engine, which survives reloads."""
    return await asyncio.wrap_future(_loading())


@cache
def _loading() -> Future[Engine]:
    loaded: Future[Engine] = Future()
    loaded.set_running_or_notify_cancel()  # A caller that gives up does not cancel it for the others.

    def load() -> None:
        try:
            loaded.set_result(_load())
        except Exception as error:
            _loading.cache_clear()
            loaded.set_exception(error)

    # A daemon, so that Ctrl-C does not wait for the download.
    threading.Thread(target=load, name="embedded-load", daemon=True).start()
    return loaded


def _load() -> Engine:
    folder = model.prepare()
    try:
        return Engine(folder)
    except (RuntimeError, ValueError) as error:
        message = f"The embedded model cannot be loaded ({error}). Delete {folder} to rebuild it."
        raise SetupError(message) from error
