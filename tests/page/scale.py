"""Times the page on a large gateway. It is no test: run `python -m tests.page.scale`."""

import asyncio
import sqlite3
import tempfile
from collections import defaultdict
from contextlib import AsyncExitStack, closing
from datetime import date, timedelta
from pathlib import Path
from statistics import median
from time import perf_counter

from playwright.async_api import async_playwright

from tests.page.browser import LAPTOP, button, enter_key, field, launch, link, rows
from tests.support.backend import FakeBackend, free_port
from tests.support.company import MANAGER, command
from tests.support.gateway import GatewayProcess, eventually, write_config
from tests.support.needs import SMOLLM2
from tests.support.openai_backend import says
from tests.support.scheduling import text, vllm_metrics

REPLICAS, KEYS, REQUESTS, TOKENS = 100, 10_000, 1_000_000, 100_000
ROUNDS = 5

_SUMS = "count(*), 900 * count(*), 0, 100 * count(*), 0.001 * count(*), 0, 0"
_DAY = "date(time, 'unixepoch')"
# The requests are spread over the last 28 days, the keys, 50 teams and 10 models. One in fifty failed.
_FILL = f"""
CREATE TEMP TABLE numbers AS
    WITH RECURSIVE up(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM up WHERE n + 1 < {REQUESTS})
    SELECT n FROM up;
INSERT INTO teams SELECT 'team-' || n, '{{"budget": {{"usd": 1000}}}}', 1 FROM numbers WHERE n < 50;
INSERT INTO keys SELECT 'key-' || n, 'team-' || (n % 50),
    json_object('team', 'team-' || (n % 50), 'budget', json_object('usd', 10)),
    json_object(lower(hex(randomblob(32))), NULL), 1 FROM numbers WHERE n < {KEYS};
INSERT INTO requests (time, request_id, key, key_id, team, model, status, fields)
    SELECT time, id, key, '', team, model, status, json_object('time', time, 'request_id', id, 'key', key,
        'team', team, 'model', model, 'status', status, 'backend', 'gpu-0', 'duration_ms', 800,
        'input_tokens', 900, 'output_tokens', 100, 'cost_usd', 0.001)
    FROM (SELECT unixepoch() - ({REQUESTS} - n) * 28 * 86400.0 / {REQUESTS} AS time, 'request-' || n AS id,
        'key-' || (n % {KEYS}) AS key, 'team-' || (n % 50) AS team, 'model-' || (n / {KEYS} % 10) AS model,
        iif(n % 50 = 7, 502, 200) AS status FROM numbers);
INSERT INTO daily_usage
    SELECT {_DAY}, team, key, '', model, 'gpu-0', '', {_SUMS} FROM requests GROUP BY 1, 2, 3, 5;
INSERT INTO daily_team_usage SELECT {_DAY}, team, model, 'gpu-0', {_SUMS} FROM requests GROUP BY 1, 2, 3;
"""
_PAINTED = "() => new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"
_SETTLED = """([selector, text]) => !document.querySelector('[aria-busy="true"]')
    && [...document.querySelectorAll(selector)].some((each) => each.textContent.includes(text))"""


async def start_gateway(folder, stack):
    engine = await FakeBackend(says(), {"/metrics": lambda each: each.reply(vllm_metrics(0, 0, 0.5))}).start()
    stack.push_async_callback(engine.stop)
    backends = {f"gpu-{number}": {"type": "vllm", "url": engine.url} for number in range(REPLICAS)}
    model = {"balance": "tokens", "tokenizer": SMOLLM2, "context_window": 131_072}
    config = {
        "database": str(folder / "gateway.db"),
        "backends": backends,
        "models": {f"model-{at}": model | {"targets": list(backends)[at::10]} for at in range(10)},
        "keys": {"ops": {"key": MANAGER, "manage": True}},
    }
    path = write_config(folder / "gateway.yaml", config)
    await command("keys", "create", "first", "--config", path)  # It makes the schema.
    with closing(sqlite3.connect(config["database"])) as database:
        database.executescript(_FILL)
    running = await GatewayProcess.start(free_port(), ["--config", str(path)], {}, folder / "log", path)
    stack.push_async_callback(running.close)
    await eventually(running.is_ready, 100)
    return running


async def one_round(page, url, number, seconds):
    async def timed(name, action, selector=None, shows=""):
        """From the action until the result is painted."""
        started = perf_counter()
        await action
        if selector:
            await page.wait_for_function(_SETTLED, arg=[selector, shows])
        await page.evaluate(_PAINTED)
        seconds[name].append(perf_counter() - started)

    def go(address):
        return page.evaluate("(address) => void (location.hash = address)", f"#/{address}")

    await timed("Load the page", page.goto(f"{url}/ui"), "h1", "needs a key")
    await enter_key(page, MANAGER)
    await field(page, "Message").focus()
    await timed("Type a character into an empty box", page.keyboard.press("a"))
    await field(page, "Message").fill("")
    prompt = text(f"prompt {number}", TOKENS)
    await timed("Paste the prompt, until it is counted", page.keyboard.insert_text(prompt), ".meter", "100,0")
    for _ in range(5):
        await timed("Type a character into it", page.keyboard.press("a"))
    await timed("The same, until it is counted", page.keyboard.press("a"), ".meter", "100,0")
    await timed("Show its last tokens", button(page, "Last tokens").click(), ".pages", "99,328")
    await timed("Send it, until the answer", button(page, "Send").click(), ".answer-facts", "reported")
    await field(page, "Message").focus()
    await timed("Type a character of the next message", page.keyboard.press("a"))

    await timed("Open Fleet", link(page, "Fleet").click(), "button", f"Show all {REPLICAS}")
    await timed("Show all replicas", button(page, f"Show all {REPLICAS}").click(), "button", "Show fewer")
    assert await rows(page, "Replicas").count() == REPLICAS
    month = f"from={date.today() - timedelta(29)}"
    for by in "team", "model", "key":
        await timed(f"Usage by {by}", go(f"usage?{month}&by={by}"), "tbody th", f"{by}-")
    await timed("Newest requests", go("requests"), "td", "model-")
    await timed("A request by id", go("requests?request_id=request-1234"), "h2", "request-1234")
    await timed("Requests by key", go("requests?key=key-77"), "td", "key-77")
    await timed("Failed requests", go("requests?status=failed"), "td", "502")
    await timed("Requests of a model that has none", go("requests?model=none"), "h2", "No request")
    await timed("Open Keys", go("keys"), "footer", "10,002 keys")
    await timed("Search the keys", go("keys?search=y-999"), "footer", "11 keys")


async def main():
    seconds = defaultdict(list)
    async with AsyncExitStack() as stack:
        running = await start_gateway(Path(stack.enter_context(tempfile.TemporaryDirectory())), stack)
        browser = await launch(await stack.enter_async_context(async_playwright()))
        stack.push_async_callback(browser.close)
        for number in range(ROUNDS):
            page = await browser.new_page(**LAPTOP, bypass_csp=True)  # Playwright's waiting needs eval.
            await one_round(page, running.url, number, seconds)
            await page.close()
    for name, each in seconds.items():
        print(f"| {name} | {1000 * median(each):,.0f} | {1000 * max(each):,.0f} |")


if __name__ == "__main__":
    asyncio.run(main())
