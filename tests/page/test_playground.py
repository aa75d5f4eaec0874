"""The playground in Chromium."""

import asyncio
import json
import re

import pytest
from playwright.async_api import expect

from tests.page.browser import LAPTOP, MARKUP, PHONE, button, field, figure, link
from tests.support.company import READER, company
from tests.support.gateway import eventually, one_backend, several_backends
from tests.support.needs import SMOLLM2
from tests.support.openai_backend import DONE, chunk, fails, says, stalls_after, usage
from tests.support.scheduling import Engine, Requests, assistant, pool, system, text, user, waiting

pytestmark = pytest.mark.asyncio(loop_scope="module")

LOCAL = {"tokenizer": SMOLLM2, "context_window": 1000}
TEMPLATE_TOKENS = 30
"""What SmolLM2's template adds to one user message."""


def answers(page):
    return field(page, "Text of the assistant turn")


async def say(page, message):
    """Sends it, and waits for the answer to be complete."""
    before = await answers(page).count()
    await field(page, "Message").fill(message)
    await button(page, "Send").click()
    await expect(answers(page)).to_have_count(before + 1)


async def test_nothing_typed_is_lost(gateway, backend, visit):
    fake = await backend(says())
    page = await visit(await gateway(one_backend(fake.url, model=LOCAL)))
    await field(page, "System prompt").fill("Be brief.")
    await say(page, "One")
    await field(page, "System prompt").fill("Be kind.")
    await field(page, "Message").fill("Two")

    await page.get_by_role("radio", name="Text").check()
    await field(page, "Plain text").fill("Three")
    await button(page, "Copy to the chat").click()
    await button(page, "New chat").click()
    await expect(answers(page)).to_have_count(0)
    await button(page, "Undo").click()
    await link(page, "Fleet").click()
    await page.go_back()
    await field(page, "Max tokens").fill("77")
    await page.reload()

    await button(page, "Send").click()
    await expect(answers(page)).to_have_count(2)
    sent = fake.requests[-1].json
    assert sent["messages"] == [
        system("Be kind."),
        user("One"),
        assistant("Hello there"),
        user("Two\n\nThree"),
    ]
    assert sent["max_tokens"] == 77
    await page.get_by_role("radio", name="Text").check()
    await expect(field(page, "Plain text")).to_have_value("Three")


async def test_a_chat_continues_and_a_double_click_sends_once(gateway, backend, visit):
    release = asyncio.Event()

    async def slow(exchange):
        await exchange.start()
        await exchange.send(chunk(content="Once"))
        await release.wait()
        await exchange.send(chunk(content=" upon") + chunk("stop") + DONE)
        await exchange.end()

    fake = await backend(slow)
    page = await visit(await gateway(one_backend(fake.url, model=LOCAL)))
    await field(page, "Message").fill("A story")
    await button(page, "Send").dblclick()
    await expect(page.locator(".arriving")).to_contain_text("Once")
    await field(page, "Message").fill("Go on")
    await link(page, "Fleet").click()
    release.set()
    await link(page, "Playground").click()
    await expect(answers(page)).to_have_value("Once upon")

    await field(page, "Message").press("Control+Enter")
    await expect(answers(page)).to_have_count(2)
    assert [request.json["messages"] for request in fake.requests if request.method == "POST"] == [
        [user("A story")],
        [user("A story"), assistant("Once upon"), user("Go on")],
    ]


async def test_a_tool_call_can_be_answered(gateway, backend, visit):
    call = {
        "id": "call-7",
        "type": "function",
        "function": {"name": "weather", "arguments": '{"city": "Oslo"}'},
    }
    parts = [
        call | {"function": {"name": "weather", "arguments": '{"city"'}},
        {"function": {"arguments": ': "Oslo"}'}},
    ]
    events = [chunk(reasoning_content="Hmm"), *(chunk(tool_calls=[part | {"index": 0}]) for part in parts)]
    fake = await backend(lambda exchange: exchange.stream([*events, chunk("tool_calls"), DONE]))
    page = await visit(await gateway(one_backend(fake.url, model=LOCAL)))
    await field(page, "Message").fill("Is it cold?")
    await page.get_by_text("Tools").click()
    await field(page, "Tools as JSON").fill("[{")
    await button(page, "Send").click()
    await expect(page.get_by_role("alert")).to_contain_text("The tools are not valid JSON")

    tools = [{"type": "function", "function": {"name": "weather"}}]
    await field(page, "Tools as JSON").fill(json.dumps(tools))
    await button(page, "Send").click()
    await expect(field(page, "Calls weather")).to_have_value('{"city": "Oslo"}')
    await expect(page.locator(".turn.assistant details")).to_contain_text("Hmm")
    fake.handler = says("It is.")
    await field(page, "Result of weather").fill("-5")
    await button(page, "Send").click()
    await expect(answers(page)).to_have_value("It is.")
    result = {"role": "tool", "tool_call_id": "call-7", "content": "-5"}
    sent = fake.requests[-1].json
    assert sent["messages"] == [user("Is it cold?"), assistant("") | {"tool_calls": [call]}, result]
    assert sent["tools"] == tools


async def test_the_meter_agrees_with_what_send_does(gateway, backend, visit):
    fake = await backend(says())
    config = one_backend(fake.url, model=LOCAL)
    config["models"]["clamped"] = {"targets": ["b"], "clamp_max_tokens": True, **LOCAL}
    page = await visit(await gateway(config), failures=[400], screen=PHONE)
    meter, message = field(page, "Fit"), field(page, "Message")

    await message.fill(" a" * (1000 - TEMPLATE_TOKENS))
    await expect(meter).to_contain_text("Does not fit 1,000 tokens of 1,000. It will be refused.")
    await expect(meter.locator(".badge.bad")).to_be_in_viewport(ratio=1)
    await expect(page.locator(".good")).to_have_count(0)
    await button(page, "Send").click()
    await expect(page.get_by_role("alert")).to_contain_text("The prompt has 1000 tokens")

    await field(page, "Text of the user turn").fill(" a" * (999 - TEMPLATE_TOKENS))
    await expect(meter).to_contain_text("Max tokens does not fit 999 tokens")
    await field(page, "Model").select_option("clamped")
    await expect(meter).to_contain_text("The gateway lowers Max tokens to 1.")
    await say(page, "")
    assert fake.requests[-1].json["max_tokens"] == 1

    await button(page, "Remove this message").last.click()
    await field(page, "Model").select_option("m")
    await button(page, "Lower it to 1").click()
    await expect(meter.locator(".badge.good")).to_have_text("Fits")
    await say(page, "")
    assert fake.requests[-1].json["max_tokens"] == 1


async def test_the_meter_knows_that_a_fallback_may_hold_more(gateway, backend, visit):
    small, large = await backend(says()), await backend(says())
    targets = [(small, {"context_window": 50}), (large, {"priority": 1, "context_window": 500})]
    config = several_backends(targets, model={"tokenizer": SMOLLM2})
    unknown = [{"backend": "a", "context_window": 50}, {"backend": "b", "priority": 1}]
    config["models"]["open"] = {"tokenizer": SMOLLM2, "targets": unknown}
    page = await visit(await gateway(config))
    await field(page, "Message").fill(" a" * 100)
    await expect(field(page, "Fit")).to_contain_text("Needs a fallback 130 tokens of 500.")
    await field(page, "Model").select_option("open")
    await expect(field(page, "Fit")).to_contain_text("It goes to a target whose window is unknown.")
    await button(page, "Send").click()
    await expect(figure(page, "Served by")).to_have_text("b")


async def test_the_meter_names_the_window_of_the_model_that_will_serve(gateway, backend, visit):
    small, large = await backend(says()), await backend(says())
    config = several_backends([(small, {}), (large, {})])
    config["models"] = {
        "m": LOCAL | {"targets": ["a"], "fallbacks": ["large"], "clamp_max_tokens": True},
        "large": LOCAL | {"targets": ["b"], "context_window": 2000},
    }
    page = await visit(await gateway(config))
    for maximum, shown, served_by in (
        (100, "Fits 31 tokens of 1,000.", "a"),
        (1500, "Needs a fallback 31 tokens of 2,000.", "b"),
        (3000, "The gateway lowers Max tokens to 969.", "a"),
    ):
        await field(page, "Max tokens").fill(str(maximum))
        await field(page, "Message").fill("Hi")
        await expect(field(page, "Fit")).to_contain_text(shown)
        await say(page, "Hi")
        await expect(figure(page, "Served by")).to_have_text(served_by)
        await button(page, "New chat").click()
    assert small.requests[-1].json["max_tokens"] == 969


async def test_a_count_passes_the_guardrails_and_is_tried_again(gateway, backend, visit):
    guardrail = await backend({"action": "GUARDRAIL_INTERVENED", "texts": ["[NAME]"]})
    model, guardrails = LOCAL | {"guardrails": ["g"]}, {"g": {"url": guardrail.url, "timeout": "30s"}}
    running = await gateway(one_backend((await backend(says())).url, model=model, guardrails=guardrails))
    page = await visit(running, failures=[400, 503])
    await field(page, "Message").fill("Ann")
    await expect(field(page, "Token view")).to_contain_text("[NAME]")

    guardrail.handler = fails(500)
    await field(page, "Message").fill("Bob")
    await expect(field(page, "Fit")).to_contain_text("No count The guardrail 'g' is unavailable")
    guardrail.handler = {"action": "BLOCKED", "blocked_reason": "No names."}
    await expect(field(page, "Fit").locator(".badge.bad")).to_have_text("Blocked")
    await button(page, "Send").click()
    await expect(page.get_by_role("alert")).to_contain_text("No names.")


async def test_the_latest_answer_or_error_is_in_view(gateway, backend, visit):
    fake = await backend()
    running = await gateway(one_backend(fake.url, model=LOCAL))
    for screen in PHONE, LAPTOP:
        fake.handler = says("One line.\n" * 5)
        page = await visit(running, failures=[400], screen=screen)
        for _ in range(3):
            await say(page, "A question\n" * 6)
            await expect(answers(page).last).to_be_in_viewport(ratio=0.9)
        await field(page, "System prompt").fill("This scrolls to the top.")
        fake.handler = fails(400, "Not today")
        await field(page, "Message").fill("More")
        await button(page, "Send").click()
        await expect(page.get_by_role("alert")).to_be_in_viewport(ratio=0.9)
        await expect(button(page, "Send")).to_be_in_viewport(ratio=1)


async def test_an_answer_is_shown_whole_in_a_browser_without_field_sizing(gateway, backend, visit):
    async def without_it(route):
        response = await route.fetch()
        await route.fulfill(response=response, body=(await response.text()).replace("field-sizing", "none"))

    page = await visit(await gateway(one_backend((await backend(says("A line.\n" * 9))).url, model=LOCAL)))
    await page.route(re.compile(r"/(base\.css|text\.js)$"), without_it)
    await page.reload()
    await say(page, "Hi")
    assert await answers(page).evaluate("box => box.scrollHeight - box.clientHeight") <= 1


async def test_typing_uses_up_no_key_and_is_no_traffic(gateway, backend, visit, sqlite):
    config = company(
        (await backend(says())).url, {"typist": {"limits": {"requests_per_minute": 2}}}, database=sqlite
    )
    config["models"]["m"] |= LOCAL
    running = await gateway(config)
    page = await visit(running, key="secret-of-typist")
    for words in range(1, 5):
        await field(page, "Message").press_sequentially(" a")
        await expect(field(page, "Fit")).to_contain_text(f"{TEMPLATE_TOKENS + words} tokens")
    await say(page, "Hi")
    assert (await running.chat("secret-of-typist")).status == 200
    assert (await running.get("/ui/status", key=READER)).json["totals"]["all"]["requests"] == 2

    async def routes():
        found = (await running.get("/admin/requests", key=READER)).json["data"]
        return len(found) >= 2 and [row["route"] for row in found]

    assert await eventually(routes) == ["/v1/chat/completions"] * 2


async def test_an_answer_shows_its_wait_cost_and_cache_miss(gateway, backend, visit, sqlite):
    engine = await Engine().start(backend)
    engine.cached_tokens, engine.prompt_tokens = 16, 1000
    model = {"tokenizer": SMOLLM2, "price": {"input": 1000, "cached_input": 0, "output": 16_000}}
    keys = {"ops": {"key": "ops-secret", "admin": True}}
    running = await gateway(pool([engine], {"max_concurrent": 1}, model, keys=keys, database=sqlite))
    page = await visit(running, key="ops-secret")
    before, after = text("before", 1500), text("after", 100)
    await field(page, "System prompt").fill(f"{before} cat{after}")
    await field(page, "Message").fill("One")

    # Its tools keep its wrong usage from counting against trust in the counts of plain chats.
    tools = [{"type": "function", "function": {"name": "look"}}]
    await Requests(running, "ops-secret").start(engine, "other", "ops-secret", tools=tools)
    await button(page, "Send").click()
    await waiting(running, 1, "ops-secret")
    await engine.release_next()
    facts = {"Served by": "a", "Queue": re.compile(r"\d m?s"), "Cached": "16", "Cost": "$1.00"}
    for label, value in facts.items():
        await expect(figure(page, label)).to_have_text(value)
    await expect(page.locator(".answer-facts .badge.warn")).to_contain_text("reported 1,000")

    await field(page, "System prompt").fill(f"{before} dog{after}")
    await say(page, "Two")
    await expect(page.locator(".cache-miss")).to_contain_text("The prompt changed at token 1,503")
    await expect(page.locator(".cache-miss mark")).to_have_text(" dog")
    await expect(field(page, "Token view").locator("mark")).to_have_text(" dog")
    await expect(field(page, "Token view").locator("mark")).to_be_in_viewport()
    await field(page, "System prompt").fill(before)
    await expect(field(page, "Token view").locator("mark")).to_have_count(0)

    await link(page, "See the request").last.click()
    await expect(figure(page, "Cache miss")).to_contain_text("prompt_changed")


@pytest.mark.parametrize(("tokenizer", "marked"), [(SMOLLM2, " dog"), ("characters", "d")])
async def test_a_cache_miss_is_marked_in_an_estimate_too(gateway, backend, visit, tokenizer, marked):
    engine = await Engine().start(backend)
    engine.prompt_tokens = 9000
    running = await gateway(pool([engine], model={"tokenizer": tokenizer}))
    for _ in range(3):  # The engine's usage shows that the local counts are wrong.
        await running.chat()
    page = await visit(running, screen=PHONE | {"viewport": {"width": 360, "height": 600}})
    for animal in "cat", "dog":
        await field(page, "System prompt").fill(f"A {animal}{text('after', 1500)}")
        await say(page, "Hi")
    await expect(field(page, "Token view").locator(".badge")).to_have_text("estimate")
    await expect(page.locator(".cache-miss mark")).to_have_text(marked)
    await expect(answers(page).last).to_be_in_viewport(ratio=0.9)  # The notice has not pushed it away.


async def test_text_is_shown_as_tokens_ids_and_in_its_template(gateway, visit):
    page = await visit(await gateway({"models": {"m": LOCAL}}))
    pane = field(page, "Token view")
    await field(page, "Plain text").fill(" a" * 2100 + " end")
    await expect(pane.get_by_role("heading")).to_have_text("2,101 tokens")
    await expect(pane.locator(".token")).to_have_count(1024)
    await button(page, "Last tokens").click()
    await expect(pane.locator(".token").last).to_have_text(" end")

    await field(page, "Plain text").fill("Hello world")
    await expect(pane.locator(".token")).to_have_text(["Hello", " world"])
    await pane.locator(".token").first.hover()
    await expect(pane.locator("footer")).to_contain_text("id 19556")
    await field(page, "Ids").check()
    await expect(pane.locator(".tokens")).to_have_text("19556, 905")

    await button(page, "Copy to the chat").click()
    await field(page, "System prompt").fill("Be brief. 🙂")
    await field(page, "Rendered").check()
    await expect(pane).to_contain_text("Be brief.")
    assert await pane.locator(".tokens").text_content() == (
        "<|im_start|>system\nBe brief. 🙂<|im_end|>\n"
        "<|im_start|>user\nHello world<|im_end|>\n<|im_start|>assistant\n"
    )
    await expect(button(page, "Send")).to_be_disabled()


async def test_a_slow_count_never_replaces_a_newer_one(gateway, backend, visit):
    abandoned = asyncio.Event()

    async def count(exchange):
        if b"slow" in exchange.body:
            await exchange.until_closed()
            abandoned.set()
        else:
            await exchange.reply({"input_tokens": 7})

    provider = await backend(count)
    page = await visit(await gateway(one_backend(provider.url, "anthropic", {"api_key": "k"})))
    await field(page, "Message").fill("slow")
    await eventually(lambda: any(b"slow" in request.body for request in provider.requests))
    await field(page, "Message").fill("quick")
    await eventually(abandoned.is_set)
    await expect(field(page, "Fit")).to_contain_text("Window unknown 7 tokens")
    await expect(field(page, "Token view")).to_contain_text("The provider gives a count")


async def test_a_pattern_without_a_tokenizer_stops_and_fails_clearly(gateway, backend, visit):
    left = asyncio.Event()
    fake = await backend(stalls_after("Once upon", left), {"/tokenize": fails(404)})
    running = await gateway(one_backend(fake.url) | {"models": {"any-*": {"targets": ["b"]}}})
    page = await visit(running)
    await field(page, "Message").fill("A story")
    await expect(field(page, "Fit")).to_contain_text("Type a model name that matches any-*.")
    await field(page, "Model name").fill("any-thing")
    await expect(field(page, "Token view")).to_contain_text("This count is a guess.")

    await button(page, "Send").click()
    await expect(page.locator(".arriving")).to_contain_text("Once upon")
    await button(page, "Stop").click()
    await eventually(left.is_set)
    await expect(answers(page)).to_have_value("Once upon")
    await expect(figure(page, "Ended")).to_have_text("stopped by you")

    fake.handler = lambda exchange: exchange.stream([chunk(content="Half")])
    await say(page, "Again")
    await expect(page.get_by_role("alert")).to_contain_text("bad_backend_response")
    await expect(answers(page).last).to_have_value("Half")


async def test_markup_stays_text_and_no_price_is_not_free(gateway, backend, visit, sqlite):
    fake = await backend(says(MARKUP, usage(prompt=31)))
    config = company(fake.url, database=sqlite) | {"models": {MARKUP: {"targets": ["b"], **LOCAL}}}
    page = await visit(await gateway(config), key=READER)
    await say(page, "Hi")
    await expect(answers(page)).to_have_value(MARKUP)
    await expect(field(page, "Token view")).to_contain_text(MARKUP)
    await expect(page.locator(".answer-facts .badge.good")).to_have_text("counted 31, as reported")
    await expect(figure(page, "Cost")).to_have_text("no price")
    await expect(figure(page, "Cached")).to_have_text("unknown")

    for view in "fleet", "requests", "usage?by=model":
        await page.goto(f"{page.url.partition('#')[0]}#/{view}")
        await expect(page.get_by_role("heading", level=1)).to_have_text(re.compile(view[:5], re.IGNORECASE))
        await expect(page.get_by_role("main")).to_contain_text(MARKUP)
        await expect(page.get_by_role("main")).to_contain_text("no price")
        await expect(page.get_by_role("main")).not_to_contain_text("$0.00")
        assert await page.locator("main img, main b").count() == 0
    await link(page, "Chart the tokens").click()
    await expect(page.locator("figcaption")).to_contain_text(MARKUP)
