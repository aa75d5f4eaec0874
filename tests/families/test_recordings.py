"""A running gateway's local counts, against what vLLM 0.35.0 and SGLang 1.0.1 made of the same requests."""

import json
from datetime import datetime

import pytest

from gateway.tokenization.chat import sandbox
from tests.families import generated
from tests.families.catalog import RECORDINGS, digest
from tests.support.backend import free_port
from tests.support.tokenizers import family

NAMED = {each["name"]: each for each in json.loads((RECORDINGS / "requests.json").read_bytes())}
GENERATE = "/v1/chat/completions"
COUNT_ROUTES = {"messages": "/v1/messages/count_tokens", "responses": "/v1/responses/input_tokens"}
PAIRS = sorted(
    {
        (path.parent.name, path.name.removesuffix(".jsonl").removesuffix(".generated.json"))
        for path in RECORDINGS.glob("*/*")
    }
)


def set_date(monkeypatch, date):
    """Some prompts hold the day of their recording."""
    monkeypatch.setattr(sandbox, "datetime", type("Fixed", (), {"now": lambda: datetime.fromisoformat(date)}))


def named_cases(engine, name):
    """What generation sees of each request that the engine accepts."""
    path = RECORDINGS / engine / f"{name}.jsonl"
    rows = (
        {(row["request"], row["route"]): row for row in map(json.loads, path.read_text().splitlines())}
        if path.exists()
        else {}
    )
    for request, each in NAMED.items():
        routes = ["render_of_translation"] if each["api"] in COUNT_ROUTES else ["render", "tokenize"]
        row = next((rows[request, route] for route in routes if (request, route) in rows), None)
        if row and row["status"] == 200:
            body = each["body"]
            if "image" in each:
                body = json.loads(json.dumps(body).replace("IMAGE", generated.image_url(*each["image"])))
            yield request, COUNT_ROUTES.get(each["api"], "/tokenize"), body, row["count"], row["sha256"]


def generated_cases(engine, name, requests):
    for request, answer in json.loads((RECORDINGS / engine / f"{name}.generated.json").read_bytes()).items():
        count, sha256 = answer.split()
        # SGLang's generation ignores this option, but a token route honours it.
        is_generated = engine == "sglang" and "add_generation_prompt" in requests[request]
        yield request, GENERATE if is_generated else "/tokenize", requests[request], int(count), sha256


@pytest.fixture(scope="module")
def requests():
    return generated.requests()


async def faults(running, cases):
    found = {}
    for request, route, body, count, sha256 in cases:
        answer = await running.post(route, {"model": "m", **body})
        if answer.status != (502 if route == GENERATE else 200):
            found[request] = f"{answer.status}: {answer.error['message']}"
        elif answer.headers["x-gateway-token-source"] != "local":
            found[request] = "not exact"
        elif (counted := int(answer.headers["x-gateway-prompt-tokens"])) != count:
            found[request] = f"{counted} tokens, not {count}"
        elif route == "/tokenize" and digest(answer.json["tokens"]) != sha256:
            found[request] = "other ids"
    return found


@pytest.mark.parametrize(("engine", "name"), PAIRS)
async def test_every_request_that_the_engine_serves_is_exact(gateway, monkeypatch, requests, engine, name):
    # Nothing listens there, so every answer is the gateway's own.
    backend = {"type": engine, "url": f"http://127.0.0.1:{free_port()}"}
    model = {"tokenizer": str(family(name)), "context_window": 32768, "attempts": 1, "targets": ["engine"]}
    running = await gateway({"backends": {"engine": backend}, "models": {"m": model}})
    set_date(monkeypatch, "2026-12-26")
    found = await faults(running, named_cases(engine, name))
    set_date(monkeypatch, "2026-12-29")
    found |= await faults(running, generated_cases(engine, name, requests))
    # These show past reasoning or leave it out, by the version of transformers that SGLang runs on.
    uncertain = 11 if (engine, name) == ("sglang", "gpt-oss") else 0
    assert list(found.values()) == ["not exact"] * uncertain, found
