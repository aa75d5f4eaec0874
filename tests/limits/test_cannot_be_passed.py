"""For generated bodies, endings and backends, tokens served stay within the limit plus the documented debt.

The engine here reads every `word` of a body as one token, wherever it stands, and writes one a token.
"""

import asyncio
import json
import random
from dataclasses import dataclass

import pytest

from tests.support import anthropic_backend as claude
from tests.support.backend import sse
from tests.support.gateway import eventually, one_backend
from tests.support.needs import SMOLLM2
from tests.support.openai_backend import DONE, chunk, completion, usage, usage_chunk

LIMIT = 2000
SESSIONS = 12
BACKENDS = {
    "local tokenizer": ("vllm", {"tokenizer": SMOLLM2}),
    "counted by the engine": ("vllm", {}),
    "estimated": ("openai", {}),
    "estimated from characters": ("openai", {"tokenizer": "characters"}),
    "anthropic": ("anthropic", {}),
}
ENDINGS = ["usage", "no usage", "zero usage", "reset", "error", "client leaves"]


def user(text):
    return {"role": "user", "content": text}


def tool(text):
    return {"name": "f", "description": text, "parameters": {"type": "object"}}


def chat_with(name, value):
    return "/v1/chat/completions", {"messages": [user("Hi")], name: value}


PLACES = [
    lambda text: ("/v1/chat/completions", {"messages": [user(text)]}),
    lambda text: ("/v1/chat/completions", {"messages": [user([{"type": "text", "text": text}])]}),
    lambda text: chat_with("functions", [tool(text)]),
    lambda text: chat_with("a_field_of_next_year", {"notes": [text]}),
    lambda text: ("/v1/completions", {"prompt": text}),
    lambda text: ("/v1/completions", {"prompt": [1, text]}),
    lambda text: ("/v1/completions", {"prompt": {"prompt_string": text}}),
    lambda text: ("/v1/completions", {"prompt": "Hi", "suffix": text}),
    lambda text: ("/v1/messages", {"system": text, "messages": [user("Hi")]}),
    lambda text: ("/v1/messages", {"messages": [user([{"type": "text", "text": text}])]}),
]


@dataclass
class Plan:
    prompt: int
    maximum: int | None
    output: int
    ending: str
    stream: bool
    served: int = 0
    is_exact: bool = False

    @property
    def debt(self):
        """Output beyond a missing or ignored maximum, and an estimate's excess over the whole limit."""
        reserved_output = self.maximum if self.maximum and self.maximum > 0 else 0
        beyond_limit = 0 if self.is_exact else max(self.prompt + reserved_output - LIMIT, 0)
        return max(self.output - reserved_output, 0) + beyond_limit


class Engine:
    def __init__(self):
        self.plans = {}

    async def tokenize(self, exchange):
        count = json.dumps([exchange.json.get("messages"), exchange.json.get("prompt")]).count("word") + 1
        await exchange.reply({"count": count, "tokens": [1] * count, "max_model_len": 10**6})

    async def generate(self, exchange):
        plan = self.plans[exchange.headers["x-request-id"]]
        prompt = exchange.body.count(b"word")
        reported = {"usage": (prompt, plan.output), "zero usage": (0, 0)}.get(plan.ending)
        write = _as_claude if exchange.path == "/v1/messages" else _as_openai
        whole, events, end, error = write(plan.output, reported)
        plan.served = prompt + plan.output
        if not plan.stream:
            return await exchange.reply(whole)
        await exchange.start()
        await exchange.send(b"".join(events))
        if plan.ending in ("reset", "client leaves"):
            await plan.was_read.wait()
            return exchange.reset() if plan.ending == "reset" else await exchange.until_closed()
        await exchange.send(error if plan.ending == "error" else end)
        return await exchange.end()


def _as_openai(output, reported):
    whole = completion("word " * output) | {"usage": reported and usage(*reported)}
    events = [chunk(content="word " * 5)] * (output // 5)
    end = chunk("stop") + (usage_chunk(usage(*reported)) if reported else b"") + DONE
    return whole, events, end, sse({"error": {"message": "It broke"}})


def _as_claude(output, reported):
    used = dict(zip(("input_tokens", "output_tokens"), reported or (), strict=False))
    whole = claude.message("word " * output, usage=used)
    start, *_, block_stop, delta, stop = claude.events(whole)
    piece = claude.event("content_block_delta", index=0, delta={"type": "text_delta", "text": "word " * 5})
    block = claude.event("content_block_start", index=0, content_block={"type": "text", "text": ""})
    error = sse(claude.error("overloaded_error", "It broke"), "error")
    return whole, [start, block, *[piece] * (output // 5)], block_stop + delta + stop, error


def generate_plan(rng):
    maximum = rng.choice([None, 0, -1, 50, 50, 400])
    obeys = maximum and maximum > 0 and rng.random() < 0.7
    stream = rng.random() < 0.6
    ending = rng.choice(ENDINGS if stream else ENDINGS[:3])
    output = maximum if obeys else rng.choice([20, 700])
    return Plan(rng.choice([100, 300, 900, 2500]), maximum, output, ending, stream)


async def send(running, key, name, plan, place):
    path, body = place("word " * plan.prompt)
    body |= {"stream": plan.stream} | ({} if plan.maximum is None else {"max_tokens": plan.maximum})
    plan.was_read = asyncio.Event()
    headers = {"authorization": f"Bearer {key}", "x-request-id": name}
    async with running.session.post(path, json=body, headers=headers) as response:
        assert response.status in (200, 400, 429), await response.text()
        plan.is_exact = response.headers.get("x-gateway-token-source", "estimate") != "estimate"
        received = b""
        while received.count(b"word") < plan.output and (piece := await response.content.readany()):
            received += piece
        plan.was_read.set()
        if plan.ending != "client leaves":
            await response.read()


@pytest.mark.parametrize("name", BACKENDS)
async def test_tokens_served_stay_within_the_limit_and_its_debt(backend, gateway, name):
    (kind, model), engine, rng = BACKENDS[name], Engine(), random.Random(name)
    routes = {"/tokenize": engine.tokenize if kind == "vllm" else None, "/v1/messages/count_tokens": None}
    fake = await backend(engine.generate, routes)
    keys = {f"k{n}": {"key": f"k{n}", "limits": {"tokens_per_minute": LIMIT}} for n in range(SESSIONS)}
    admin = {"admin": {"key": "admin", "admin": True}}
    running = await gateway(one_backend(fake.url, kind, model={"attempts": 1, **model}, keys=keys | admin))

    async def all_have_ended():
        return await running.metric("gateway_requests_total", "admin") == len(engine.plans)

    for key in keys:
        served = debt = 0
        for _ in range(5):
            burst = {f"r{len(engine.plans) + n}": generate_plan(rng) for n in range(rng.randint(1, 4))}
            engine.plans |= burst
            await asyncio.gather(*(send(running, key, *each, rng.choice(PLACES)) for each in burst.items()))
            await eventually(all_have_ended)
            if admitted := [plan for plan in burst.values() if plan.served]:
                # Earlier debts have been charged by now, so only the last requests can owe anything.
                served, debt = (
                    served + sum(plan.served for plan in admitted),
                    sum(plan.debt for plan in admitted),
                )
            assert served <= LIMIT + debt, burst
        charged = [
            await running.metric("gateway_key_tokens_total", "admin", key=key, type=t)
            for t in ("input", "output")
        ]
        assert sum(charged) >= served
    assert sum(plan.served for plan in engine.plans.values()) > SESSIONS * LIMIT / 2
