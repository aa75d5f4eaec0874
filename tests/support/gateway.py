"""A running gateway, seen from outside."""

import asyncio
import json
import os
import re
import resource
import sys
import time
from dataclasses import dataclass

import aiohttp
import anthropic
import openai
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support.openai_backend import HI


@dataclass
class Answer:
    status: int
    headers: object
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def error(self):
        return self.json["error"]

    @property
    def events(self):
        """The data of each SSE event, as JSON where it is that."""
        data = re.findall(r"^data: ?(.*)$", self.body.decode(), re.MULTILINE)
        return [item if item == "[DONE]" else json.loads(item) for item in data]


class Gateway:
    def __init__(self, url):
        self.url = url
        self.session = aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0))
        self._clients = []

    def openai(self, key="none"):
        self._clients.append(openai.AsyncOpenAI(base_url=f"{self.url}/v1", api_key=key, max_retries=0))
        return self._clients[-1]

    def anthropic(self, key="none"):
        self._clients.append(anthropic.AsyncAnthropic(base_url=self.url, api_key=key, max_retries=0))
        return self._clients[-1]

    async def request(self, method, path, body=None, key=None, headers=None):
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        headers = {"content-type": "application/json", **(headers or {})}
        if key:
            headers["authorization"] = f"Bearer {key}"
        async with self.session.request(method, path, data=data, headers=headers) as response:
            return Answer(response.status, response.headers, await response.read())

    async def get(self, path, **options):
        return await self.request("GET", path, **options)

    async def post(self, path, body, **options):
        return await self.request("POST", path, body, **options)

    async def chat(self, key=None, headers=None, **fields):
        body = {"model": "m", "messages": HI, **fields}
        return await self.post("/v1/chat/completions", body, key=key, headers=headers)

    async def metric(self, name, admin_key=None, **labels):
        """The sum of a metric's samples that have these labels."""
        answer = await self.get("/metrics", key=admin_key)
        assert answer.status == 200, answer.body
        families = text_string_to_metric_families(answer.body.decode())
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    async def close(self):
        await self.session.close()
        for client in self._clients:
            await client.close()


class GatewayProcess(Gateway):
    """`gateway serve` as a user runs it, for tests of signals, workers, logs and the environment."""

    def __init__(self, url, process, log, config_path):
        super().__init__(url)
        self.process, self.log, self.config_path = process, log, config_path

    @classmethod
    async def start(cls, port, arguments, env, log, config_path, limits=None, output=None):
        """`limits` maps each `resource.RLIMIT_*` to its value. `output` takes the place of the log."""

        def set_limits():
            for name, value in limits.items():
                resource.setrlimit(name, (value, value))

        with log.open("wb") as file:
            process = await asyncio.create_subprocess_exec(
                *[sys.executable, "-m", "gateway", "serve", "--port", str(port), *arguments],
                env={**os.environ, **env},
                stdout=output or file,
                stderr=output or file,
                preexec_fn=limits and set_limits,
            )
        return cls(f"http://127.0.0.1:{port}", process, log, config_path)

    async def is_ready(self):
        assert self.process.returncode is None, self.log.read_text()
        try:
            return (await self.get("/ready")).status == 200
        except aiohttp.ClientError:
            return False

    async def close(self):
        await super().close()
        if self.process.returncode is None:
            self.process.terminate()
            await self.process.wait()


def write_config(path, config):
    path.write_text(config if isinstance(config, str) else yaml.safe_dump(config, sort_keys=False))
    return path


def one_backend(url, type="openai", backend=None, model=None, **top):
    """A configuration that serves the model `m` from the backend `b`."""
    return {
        "backends": {"b": {"type": type, "url": url, **(backend or {})}},
        "models": {"m": {"targets": ["b"], **(model or {})}},
        **top,
    }


async def eventually(condition, seconds=30):
    """Wait until a condition, plain or async, holds. The time only bounds a failing test."""
    deadline = time.monotonic() + seconds
    while True:
        value = condition()
        if value := await value if asyncio.iscoroutine(value) else value:
            return value
        assert time.monotonic() < deadline, "the condition never came true"
        await asyncio.sleep(0.02)


def several_backends(targets, type="openai", model=None, **top):
    """The model `m` on the backends `a`, `b`, ..., each given as a fake or URL with its target's settings."""
    backends, listed = {}, []
    for name, (fake, settings) in zip("abcdefgh", targets, strict=False):
        backends[name] = {"type": type, "url": getattr(fake, "url", fake)}
        listed.append({"backend": name, **settings})
    return {"backends": backends, "models": {"m": {"targets": listed, **(model or {})}}, **top}
