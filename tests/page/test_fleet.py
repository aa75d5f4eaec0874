"""The fleet view in Chromium."""

import re
import signal

import pytest
from playwright.async_api import expect

from tests.page.browser import MARKUP, cell, field, figure, link, rows
from tests.support.backend import free_port
from tests.support.company import READER, company
from tests.support.gateway import one_backend, several_backends, write_config
from tests.support.needs import SMOLLM2
from tests.support.openai_backend import fails, says, usage
from tests.support.scheduling import Engine, Requests, pool, vllm_metrics

pytestmark = pytest.mark.asyncio(loop_scope="module")


def replica(page, backend):
    return rows(page, "Replicas").filter(
        has=page.locator("th", has_text=re.compile(f"^{backend}(openai|vllm)"))
    )


def total(page, label):
    return figure(field(page, "Traffic"), label).locator("strong")


async def test_a_failing_primary_is_shown_while_the_fallback_serves(gateway, backend, visit):
    primary, fallback = await backend(fails(500, MARKUP)), await backend(says())
    busy = await backend(fails(429, headers={"retry-after": "600"}))
    nobody = f"http://127.0.0.1:{free_port()}"
    targets = [(primary, {}), (busy, {"priority": 1}), (fallback, {"priority": 2}), (nobody, {"priority": 3})]
    running = await gateway(several_backends(targets))
    page = await visit(running, "fleet")
    await expect(cell(rows(page, "Replicas"), "State")).to_have_text(["unknown"] * 4)
    for _ in range(40):
        assert (await running.chat()).status == 200

    await expect(total(page, "Requests")).to_have_text("40")
    await expect(rows(page, "Replicas").locator(".badge")).to_have_text(
        ["failing", "cooling down", "unknown", "up"]
    )
    failing = replica(page, "a")
    for column in "Calls", "Failed":
        await expect(cell(failing, column)).to_have_text("40")
    await expect(cell(failing, "Last error")).to_contain_text(re.compile(r"500.* \d+ s ago"))
    await expect(cell(failing, "Last error")).to_contain_text(MARKUP)
    await expect(cell(replica(page, "b"), "State")).to_contain_text("after a 429")
    await expect(total(page, "Replicas up")).to_have_text("1 of 4")

    primary.handler = says()
    await running.chat()
    await expect(cell(failing, "State")).to_have_text("unstable")
    for _ in range(10):
        await running.chat()
    await expect(cell(failing, "State")).to_have_text("up")


async def test_a_wrong_key_or_model_is_a_request_and_an_error(gateway, backend, visit):
    running = await gateway(company((await backend(says())).url))
    page = await visit(running, "fleet", READER)
    answers = [
        await running.chat("wrong"),
        await running.chat(READER, model="none"),
        await running.chat(READER),
    ]
    assert [answer.status for answer in answers] == [401, 404, 200]
    for label, value in {"Requests": "3", "Errors": "2", "Tokens out": "2", "Cost": "$1.00"}.items():
        await expect(total(page, label)).to_have_text(value)


async def test_it_follows_load_the_queue_and_the_first_token(gateway, backend, visit):
    engine = await Engine().start(backend)
    engine.cached_tokens, engine.prompt_tokens = 25, 100
    running = await gateway(pool([engine], {"max_concurrent": 1}))
    page = await visit(running, "fleet")
    row, model = replica(page, "a"), page.get_by_role("article", name="m")
    for column in "Running", "Waiting", "KV use", "Cache hits":
        await expect(cell(row, column)).to_have_text("unknown")
    await expect(figure(model, "Time to first token").locator("strong")).to_have_text("unknown")

    requests = Requests(running)
    await requests.start(engine, "first", stream=True)
    await requests.enqueue("second", stream=True)
    engine.metrics = vllm_metrics(running=3, waiting=2, kv_usage=0.4)
    for column, value in {"State": "reachable", "Running": "3", "Waiting": "2", "KV use": "40%"}.items():
        await expect(cell(row, column)).to_have_text(value)
    await expect(figure(model, "Queue")).to_contain_text("1 waiting")

    engine.metrics = vllm_metrics()
    await requests.finish(engine)
    await expect(cell(row, "Cache hits")).to_have_text("25%")
    await expect(figure(model, "Queue")).to_contain_text("0 waiting")
    await expect(model.get_by_role("img", name=re.compile("Waiting requests.*at most 1"))).to_be_visible()
    await expect(model.get_by_role("img", name=re.compile(r"first token.*at most \d"))).to_be_visible()


async def test_local_counts_agree_only_once_they_are_compared(gateway, backend, visit):
    fake = await backend(says(used=usage(prompt=31)))
    running = await gateway(one_backend(fake.url, model={"tokenizer": SMOLLM2}))
    page = await visit(running, "fleet")
    counts = cell(rows(page, "Targets of m"), "Token counts")
    await expect(counts).to_contain_text("not compared yet")
    await running.chat()
    await expect(counts).to_contain_text("local, agree with the engine")
    fake.handler = says(used=usage(prompt=1000))
    for _ in range(3):
        await running.chat()
    await expect(counts).to_contain_text(
        re.compile("disagree with the engine.*For chats.*1 of 4 counts matched")
    )


async def test_fallback_models_and_a_guardrail_that_fails_open_are_shown(gateway, backend, visit):
    guardrails = {"pii": {"url": (await backend(fails(500))).url, "on_failure": "allow"}}
    model = {"aliases": ["fast"], "fallbacks": ["large"], "guardrails": ["pii"]}
    config = one_backend((await backend(says())).url, model=model, guardrails=guardrails)
    config["models"]["large"] = {"targets": ["b"]}
    running = await gateway(config)
    assert (await running.chat(model="fast")).status == 200
    page = await visit(running, "fleet")
    await expect(field(page, "m").locator("header")).to_contain_text("aliases: fast · guardrails: pii")
    await expect(rows(page, "Targets of m").last).to_contain_text("fallback to large")
    for column, value in {
        "Passed": "0",
        "Failed": "1",
        "If it fails": "The request goes on unchecked",
    }.items():
        await expect(cell(rows(page, "Guardrails"), column)).to_have_text(value)


async def test_it_follows_reloads_and_a_stop(gateway_process, backend, visit):
    config = one_backend((await backend(says())).url, model={"tokenizer": "characters"})
    config["models"]["old"] = {"tokenizer": "characters"}
    running = await gateway_process(config)

    def reload(content):
        write_config(running.config_path, content)
        running.process.send_signal(signal.SIGHUP)

    page = await visit(running, failures=["net::ERR_", 503])
    await field(page, "Model").select_option("old")
    config["models"]["new"] = config["models"].pop("old")
    reload(config)
    await expect(field(page, "Model").locator("option")).to_have_text(["m", "new"])
    await expect(page.get_by_role("alert")).to_contain_text("The model old is no longer offered")

    await link(page, "Fleet").click()
    reload("models: [")
    await expect(page.get_by_role("alert")).to_contain_text("The last reload of the configuration failed")
    await running.chat()
    await expect(cell(replica(page, "b"), "State")).to_have_text("up")

    running.process.terminate()
    await running.process.wait()
    await expect(cell(replica(page, "b"), "State")).to_have_text("unknown")
    await expect(total(page, "Replicas up")).to_have_text("unknown")
    await expect(page.get_by_role("alert").first).to_have_text("The gateway cannot be reached.")
