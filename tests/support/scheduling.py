"""A fake engine whose answers a test can hold back, for tests of when and where requests start."""

import asyncio

from tests.support.fleet import words
from tests.support.gateway import eventually
from tests.support.openai_backend import DONE, chunk, completion, usage, usage_chunk


def text(name, tokens):
    """One token for every four bytes, with SmolLM2's tokenizer and without one."""
    return words(name, tokens).decode()


def user(content):
    return {"role": "user", "content": content}


def system(content):
    return {"role": "system", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


def vllm_metrics(running=0, waiting=0, kv_usage=0.0, cache_tokens=400_000):
    return (
        f'vllm:num_requests_running{{engine="0"}} {running}\n'
        f'vllm:num_requests_waiting{{engine="0"}} {waiting}\n'
        f'vllm:kv_cache_usage_perc{{engine="0"}} {kv_usage}\n'
        f'vllm:cache_config_info{{block_size="16",engine="0",num_gpu_blocks="{cache_tokens // 16}"}} 1.0\n'
    )


class Engine:
    """A request whose `user` starts with "hold" gets no first token until it is released."""

    def __init__(self):
        self.metrics = None
        self.cached_tokens = None
        self.prompt_tokens = None
        self.started, self.held = [], {}
        """By the requests' `user`."""
        self.most_held = self.scrapes = 0

    async def start(self, backend, **listen):
        routes = {"/metrics": self._metrics, "/tokenize": lambda exchange: exchange.reply({}, 404)}
        self.fake = await backend(self._answer, routes, **listen)
        self.url = self.fake.url
        return self

    async def report(self, metrics):
        """Returns once the gateway has read these metrics."""
        self.metrics, before = metrics, self.scrapes
        await eventually(lambda: self.scrapes > before)
        await asyncio.sleep(0.05)

    async def release_next(self):
        await eventually(lambda: self.held)
        self.held.pop(next(iter(self.held))).set()

    async def _metrics(self, exchange):
        await (exchange.reply({}, 404) if self.metrics is None else exchange.reply(self.metrics))
        self.scrapes += 1

    async def _answer(self, exchange):
        body = exchange.json
        self.started.append(name := body.get("user", ""))
        if name.startswith("hold"):
            released = self.held[name] = asyncio.Event()
            self.most_held = max(self.most_held, len(self.held))
            await released.wait()
        used = usage(self.prompt_tokens or len(exchange.body) // 4, 1)
        if self.cached_tokens is not None:
            used["prompt_tokens_details"] = {"cached_tokens": self.cached_tokens}
        if body.get("stream"):
            await exchange.stream([chunk(content="Hello"), chunk("stop"), usage_chunk(used), DONE])
        else:
            await exchange.reply(completion("Hello", used))


def pool(engines, backend=None, model=None, type="vllm", **top):
    """The model `m` on the backends `a`, `b`, ..., with `balance: tokens` unless `model` says otherwise."""
    backends = {
        name: {"type": type, "url": engine.url, **(backend or {})}
        for name, engine in zip("abcdefgh", engines, strict=False)
    }
    return {
        "backends": backends,
        "models": {"m": {"balance": "tokens", "targets": list(backends), **(model or {})}},
        **top,
    }


def keys(**settings):
    """Each key's secret is its name. `ops` reads the metrics."""
    return {name: {"key": name, **more} for name, more in {"ops": {"admin": True}, **settings}.items()}


async def served_by(running, messages, **fields):
    answer = await running.chat(messages=messages, **fields)
    assert answer.status == 200, answer.body
    return answer.headers["x-gateway-backend"]


async def waiting(running, count, admin_key=None, **labels):
    async def is_reached():
        return await running.metric("gateway_queue_depth", admin_key, **labels) == count

    await eventually(is_reached)


class Requests:
    """Sends requests that an engine holds, each once the one before has arrived."""

    def __init__(self, running, admin_key=None):
        self.running, self.admin_key, self.tasks = running, admin_key, {}

    def send(self, name, key=None, tokens=100, **fields):
        chat = self.running.chat(key, user=f"hold {name}", messages=[user(text(name, tokens))], **fields)
        self.tasks[name] = asyncio.create_task(chat)
        return self.tasks[name]

    async def start(self, engine, name, key=None, **fields):
        task = self.send(name, key, **fields)
        await eventually(lambda: f"hold {name}" in engine.held)
        return task

    async def enqueue(self, name, key=None, **fields):
        depth = await self.running.metric("gateway_queue_depth", self.admin_key)
        task = self.send(name, key, **fields)
        await waiting(self.running, depth + 1, self.admin_key)
        return task

    async def finish(self, engine):
        """Releases them all, and returns the order in which they started."""
        while not all(task.done() for task in self.tasks.values()):
            await (engine.release_next() if engine.held else asyncio.sleep(0.005))
        return [name.removeprefix("hold ") for name in engine.started]
