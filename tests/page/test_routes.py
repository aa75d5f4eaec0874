"""The page in a real Chromium, and the routes behind it."""

import asyncio
import json
import shutil

import pytest
from playwright.async_api import async_playwright, expect

from tests.support.backend import free_port
from tests.support.engines import LLAMACPP_KEY
from tests.support.gateway import eventually, one_backend, several_backends
from tests.support.needs import SMOLLM2, missing
from tests.support.openai_backend import DONE, HI, chunk, fails, says, usage

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'
LOCAL = {"tokenizer": SMOLLM2, "context_window": 100}
KEYS = {"ops": {"key": "ops-secret", "admin": True}, "team": {"key": "team-secret", "models": ["m"]}}

expect.set_options(timeout=30_000)


@pytest.fixture
async def visit():
    """Opens a gateway's page. Every test fails on a console error, or a request that goes elsewhere."""
    if (chromium := shutil.which("chromium")) is None:
        missing("chromium is not on PATH")
    problems = []

    async def open_page(running, refusals=(), **options):
        expected = tuple(
            f"Failed to load resource: the server responded with a status of {s}" for s in refusals
        )

        def on_console(message):
            if message.type == "error" and not message.text.startswith(expected):
                problems.append(message.text)

        def on_request(request):
            if not request.url.startswith(f"{running.url}/") or "?" in request.url:
                problems.append(request.url)

        page = await browser.new_page(**options)
        page.on("console", on_console)
        page.on("request", on_request)
        page.on("pageerror", lambda error: problems.append(error))
        await page.goto(f"{running.url}/ui")
        return page

    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=OFFLINE)
        yield open_page
        await browser.close()
    assert problems == []


async def test_the_page_needs_no_key_and_is_locked_down(gateway):
    running = await gateway(
        {"models": {"hidden-model": {"tokenizer": "characters"}}, "keys": {"ops": KEYS["ops"]}}
    )
    page = await running.get("/ui/")
    assert (page.status, page.headers["content-type"]) == (200, "text/html; charset=utf-8")
    assert b"hidden-model" not in page.body
    policy = page.headers["content-security-policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
    assert (await running.get("/ui/session")).json == {"needs_key": True}
    for path in ("/ui/files.py", "/ui/..%2Ffiles.py"):
        assert (await running.get(path)).status == 404


async def test_a_key_is_offered_only_its_own_part_of_the_models(gateway):
    models = {name: {"tokenizer": "characters"} for name in ("m", "other", "claude-*", "gpt-*")}
    keys = {"team": {"key": "team-secret", "models": ["m", "claude-haiku", "gpt-4*"]}}
    running = await gateway({"models": models, "default_model": "other", "keys": keys})
    session = (await running.get("/ui/session", key="team-secret")).json
    offered = [(model["name"], model["is_pattern"]) for model in session["models"]]
    assert offered == [("m", False), ("claude-haiku", False), ("gpt-4*", True)]
    assert (session["key"], session["admin"], session["default_model"]) == ("team", False, None)


async def test_the_status_needs_an_admin_and_holds_no_secret(gateway, backend):
    fake = await backend(says())
    target = {"backend": "b", "when": {"headers": {"x-tier": "secret"}}, "body": {"set": {"user": "secret"}}}
    settings = {"api_key": "secret-key", "headers": {"x-token": "secret-header"}}
    url = f"{fake.url}/secret-path/v1"
    running = await gateway(one_backend(url, backend=settings, model={"targets": [target]}, keys=KEYS))
    for key, status in ((None, 401), ("wrong", 401), ("team-secret", 403)):
        assert (await running.get("/ui/status", key=key)).status == status
    answer = await running.get("/ui/status", key="ops-secret")
    assert (answer.json["backends"][0]["origin"], answer.headers["cache-control"]) == (fake.url, "no-store")
    assert answer.json["models"][0]["targets"][0]["when_headers"] == ["x-tier"]
    assert b"secret" not in answer.body


async def test_an_engine_that_cannot_detokenize_still_counts(gateway, backend):
    fake = await backend(routes={"/tokenize": {"count": 2, "tokens": [1, 2], "max_model_len": 99}})
    answer = await (await gateway(one_backend(fake.url))).post("/ui/tokens", {"prompt": "Hi"})
    assert answer.json == {"count": 2, "source": "engine", "max_model_len": 99, "spans": None}


async def test_a_real_engines_tokens_spell_whole_characters(gateway, llamacpp):
    target = {"targets": [{"backend": "b", "model": "smollm2"}]}
    running = await gateway(one_backend(llamacpp, "llamacpp", {"api_key": LLAMACPP_KEY}, target))
    text = "Hello 東京 and 🙂!"
    answer = (await running.post("/ui/tokens", {"prompt": text})).json
    assert (answer["source"], "".join(span["text"] for span in answer["spans"])) == ("engine", text)
    assert sum(len(span["ids"]) for span in answer["spans"]) == answer["count"]


async def test_an_engine_is_asked_about_the_parts_of_a_character_together(gateway, backend):
    def detokenize(exchange):
        return exchange.reply({"prompt": bytes(exchange.json["tokens"]).decode(errors="replace")})

    routes = {"/tokenize": {"count": 4, "tokens": list("aéb".encode())}, "/detokenize": detokenize}
    running = await gateway(one_backend((await backend(routes=routes)).url, "vllm"))
    spans = (await running.post("/ui/tokens", {"prompt": "aéb"})).json["spans"]
    assert [(span["text"], span["ids"]) for span in spans] == [("a", [97]), ("é", [195, 169]), ("b", [98])]


async def test_typing_shows_tokens_ids_the_template_and_the_window(gateway, visit):
    running = await gateway({"models": {"m": LOCAL}})
    page = await visit(running, viewport={"width": 360, "height": 700})
    await page.fill("#prompt", "Hello world")
    await expect(page.locator(".token")).to_have_text(["Hello", " world"])
    await expect(page.locator("#source")).to_have_text("local")
    await expect(page.locator("#window")).to_have_text("2% of the 100-token window · 98 left")
    await expect(page.locator("#send")).to_be_disabled()
    await page.locator(".token").first.hover()
    await expect(page.locator("#hovered")).to_contain_text("id 19556")
    await page.get_by_label("Ids").check()
    await expect(page.locator("#tokens")).to_have_text("19556, 905")

    await page.get_by_label("Conversation").check()
    await page.get_by_label("Message", exact=True).first.fill("Be brief. 🙂")
    await page.get_by_label("Rendered").check()
    await expect(page.locator("#tokens")).to_contain_text("Be brief.")
    assert await page.text_content("#tokens") == (
        "<|im_start|>system\nBe brief. 🙂<|im_end|>\n"
        "<|im_start|>user\nHello world<|im_end|>\n<|im_start|>assistant\n"
    )
    await page.get_by_text("Tools").click()
    await page.fill("#tools", "[{")
    await expect(page.locator("#token-error")).to_contain_text("The tools are not valid JSON")

    await page.get_by_role("radio", name="Prompt").check()
    await page.fill("#prompt", " a" * 130)
    await expect(page.locator("#window")).to_have_text("30 over the 100-token window")
    assert await page.evaluate("document.documentElement.scrollWidth") == 360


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
    await page.fill("#prompt", "slow")
    await eventually(lambda: provider.requests)
    await page.fill("#prompt", "quick")
    await eventually(abandoned.is_set)
    await expect(page.locator("#count")).to_have_text("7 tokens")
    await expect(page.locator("#token-note")).to_contain_text("The provider gives a count")
    await expect(page.locator("#models")).to_contain_text("provider")


async def test_markup_stays_text_and_usage_is_compared(gateway, backend, visit):
    fake = await backend(says(MARKUP, usage(prompt=31)))
    config = one_backend(fake.url) | {"models": {MARKUP: {"targets": ["b"], **LOCAL}}}
    page = await visit(await gateway(config))
    await page.fill("#prompt", MARKUP)
    await page.press("#prompt", "Control+Enter")
    for place in ("#model option", "#models th", "#tokens", "#answer"):
        await expect(page.locator(place)).to_have_text(MARKUP)
    await expect(page.locator("#facts .warn")).to_contain_text("reported 31")
    assert await page.locator("main img, main b").count() == 0
    assert await page.title() == "Token Gateway"

    await page.fill("#prompt", "Hi")
    await page.click("#send")
    await expect(page.locator("#facts .good")).to_have_text("counted 31, as reported")
    await page.click("#keep")
    await page.keyboard.type("More")
    await page.keyboard.press("Control+Enter")
    await eventually(lambda: len(fake.requests) == 3)
    turns = [*HI, {"role": "assistant", "content": MARKUP}, {"role": "user", "content": "More"}]
    assert fake.requests[-1].json["messages"] == turns


async def test_a_pattern_without_a_tokenizer_streams_stops_and_fails_clearly(gateway, backend, visit):
    left = asyncio.Event()

    async def endless(exchange):
        await exchange.start()
        await exchange.send(chunk(content="Once upon"))
        await exchange.until_closed()
        left.set()

    fake = await backend(endless, {"/tokenize": fails(404)})
    running = await gateway(one_backend(fake.url) | {"models": {"any-*": {"targets": ["b"]}}})
    page = await visit(running, refusals=[400])
    await page.fill("#prompt", "A story")
    await expect(page.locator("#token-error")).to_have_text("Type a model name that matches any-*.")
    await page.fill("#model-name", "any-thing")
    await expect(page.locator("#source")).to_have_text("estimate")
    await expect(page.locator("#token-note")).to_contain_text("`tokenizer`")

    await page.click("#send")
    await expect(page.locator("#answer")).to_have_text("Once upon")
    await page.keyboard.press("Enter")  # The focus has moved to Stop.
    await eventually(left.is_set)
    await expect(page.locator("#facts")).to_contain_text("stopped by you")

    fake.handler = fails(400, MARKUP)
    await page.click("#send")
    await expect(page.locator("#chat-error")).to_contain_text(MARKUP)
    fake.handler = lambda exchange: exchange.stream([chunk(content="Half")])
    await page.click("#send")
    await expect(page.locator("#chat-error")).to_contain_text("bad_backend_response")
    await expect(page.locator("#answer")).to_have_text("Half")

    call = {"index": 0, "id": "1", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    events = [chunk(reasoning_content="Hmm"), chunk(tool_calls=[call]), chunk("tool_calls"), DONE]
    fake.handler = lambda exchange: exchange.stream(events)
    tools = [{"type": "function", "function": {"name": "look"}}]
    await page.get_by_role("radio", name="Conversation").check()
    await page.get_by_text("Tools").click()
    await page.fill("#tools", json.dumps(tools))
    await page.click("#send")
    await expect(page.locator("#calls")).to_have_text("look {}")
    await expect(page.locator("#reasoning")).to_have_text("Hmm")
    sent = [request.json for request in fake.requests if request.path != "/tokenize"][-1]
    assert (sent["model"], sent["tools"]) == ("any-thing", tools)


async def test_it_asks_for_a_key_and_keeps_it_for_the_tab(gateway, visit):
    models = {"m": {"tokenizer": "characters"}, "other": {"tokenizer": "characters"}}
    page = await visit(await gateway({"models": models, "keys": KEYS}), refusals=[401])

    async def enter(key):
        await expect(page.get_by_label("API key")).to_be_focused()
        await page.keyboard.type(f"{key}\n")

    await enter("wrong")
    await expect(page.locator("#key-error")).to_contain_text("not valid")
    await enter("team-secret")
    await expect(page.locator("#key-name")).to_have_text("team")
    await page.reload()
    await expect(page.locator("#model option")).to_have_text(["m"])
    await page.fill("#prompt", "abc")
    await expect(page.locator("#count")).to_have_text("3 tokens")
    await expect(page.locator("#status-locked")).to_be_visible()
    assert await page.evaluate("[localStorage.length, document.cookie]") == [0, ""]

    await page.click("#forget-key")
    await enter("ops-secret")
    await expect(page.locator("#models th")).to_have_text(["m", "other"])


async def test_the_status_follows_traffic_health_and_trust(gateway, backend, visit):
    busy = await backend(fails(429, headers={"retry-after": "600"}))
    working = await backend(says(used=usage(prompt=1000, completion=500)))
    fallback = {"priority": 1, "tokenizer": SMOLLM2, "price": {"input": 1000}}
    targets = [(busy, {}), (f"http://127.0.0.1:{free_port()}", {}), (working, fallback)]
    running = await gateway(several_backends(targets))
    page = await visit(running)
    await expect(page.locator("#models")).to_contain_text("local, trusted")
    for _ in range(4):
        assert (await running.chat()).status == 200

    cost = page.locator("#traffic dd").last
    await expect(cost.locator("strong")).to_have_text("$4.00")
    await expect(cost.locator("span")).not_to_have_text("$0.00/h")
    await expect(page.locator("#backends .badge")).to_have_text(["cooling down", "down", "up"])
    await expect(page.locator("#backends")).to_contain_text("after a 429")
    await expect(page.locator("#traffic")).to_contain_text("2 of 3")
    await expect(page.locator("#models")).to_contain_text("local, not trusted")
    await expect(page.locator("#models")).to_contain_text("for chats, chats with images, chats with tools")
    await expect(page.locator("#models td[rowspan]")).to_have_text(["4", "0", "4,000", "2,000", "$4.00"])
