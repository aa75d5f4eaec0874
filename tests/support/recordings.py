"""Exchanges recorded from real engines, a backend that replays them, and an adapter to put in front."""

import functools
import json
import re
from dataclasses import dataclass

from gateway.backends.registry import create_backend
from gateway.config.schema import OpenAISettings
from gateway.wire.client import create_client
from tests.support.needs import ROOT


@dataclass(frozen=True)
class Recording:
    name: str
    method: str
    path: str
    body: object
    status: int
    content_type: str | None
    text: str

    @property
    def json(self):
        return json.loads(self.text)

    async def __call__(self, exchange):
        """A recording is also a `FakeBackend` handler."""
        if self.content_type and self.content_type.startswith("text/event-stream"):
            await exchange.stream(re.split(r"(?<=\n\n)", self.text))
        else:
            await exchange.reply(self.text, self.status, content_type=self.content_type)


@functools.cache
def recordings(engine):
    """By name, for `vllm-render`, `vllm-cpu`, `llamacpp` or `ollama`."""
    found = {}
    with (ROOT / "tests/data/engines" / f"{engine}.jsonl").open(encoding="utf-8") as lines:
        for row in map(json.loads, lines):
            request, response = row["request"], row["response"]
            answer = (response["status"], response["headers"].get("content-type"), response["body_text"])
            found[row["name"]] = Recording(
                row["name"], request["method"], request["path"], request["body"], *answer
            )
    return found


def named(engine, pattern):
    """The recordings whose names match, in both the plain and the `bos/` variant."""
    every = recordings(engine).items()
    return [recording for name, recording in every if re.fullmatch(pattern, name.removeprefix("bos/"))]


def lookups(engine, variant=""):
    """`FakeBackend` routes for the GETs that the engine answered."""
    routes = {}
    for prefix in ("", variant):
        for name, recording in recordings(engine).items():
            if (recording.method, recording.status) == ("GET", 200) and name.startswith("bos/") == bool(
                prefix
            ):
                routes[recording.path] = recording
    return routes


def variant_of(recording):
    return "bos/" if recording.name.startswith("bos/") else ""


def adapter(cleanup, type, url, **settings):
    """A backend adapter on its own, without a gateway."""
    http = create_client()
    cleanup.push_async_callback(http.close)
    return create_backend("b", OpenAISettings(type=type, url=url, **settings), http)
