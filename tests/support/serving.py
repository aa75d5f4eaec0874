"""Helpers for tests that run `gateway serve` as a process."""

from pathlib import Path

from tests.support.gateway import eventually
from tests.support.openai_backend import DONE, chunk


def holds_until(released):
    async def handler(exchange):
        await exchange.start()
        await exchange.send(chunk(content="Hel"))
        await released.wait()
        await exchange.send(chunk("stop") + DONE)
        await exchange.end()

    return handler


def workers_of(running):
    pid = running.process.pid
    return set(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))


def logged(running, text, times=1):
    return eventually(lambda: running.log.read_text().count(text) >= times)


async def is_served(running, model, **request):
    return (await running.chat(model=model, **request)).status == 200
