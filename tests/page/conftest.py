import contextlib

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect

from gateway.routing import pool
from gateway.storage import storage
from tests.page.browser import LAPTOP, enter_key, launch
from tests.storage.conftest import database, postgres  # noqa: F401

# Polls come this many times as often, so that tests wait less for them.
_FAST_POLLS = "const every = setInterval; window.setInterval = (run, ms) => every(run, ms / 5);"

expect.set_options(timeout=30_000)


@pytest.fixture(autouse=True)
def quick_ledger_and_no_idle_probes(monkeypatch):
    monkeypatch.setattr(storage, "INTERVAL", 0.05)
    monkeypatch.setattr(pool, "IDLE_PROBE_INTERVAL", 3600)


@pytest.fixture
def sqlite(tmp_path):
    return str(tmp_path / "gateway.db")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    """Starting Chromium takes as long as a test, so a module's tests share one, and its event loop."""
    async with async_playwright() as playwright:
        chromium = await launch(playwright)
        yield chromium
        await chromium.close()


@pytest_asyncio.fixture(loop_scope="module")
async def cleanup():
    async with contextlib.AsyncExitStack() as stack:
        yield stack


@pytest_asyncio.fixture(loop_scope="module")
async def visit(browser, cleanup):
    """Opens a view. Every test fails on an unexpected console error, or a request that goes elsewhere."""
    problems = []

    async def open_page(running, view="playground", key=None, failures=(), screen=LAPTOP):
        """`failures` are the statuses or network errors that the test brings about."""

        def on_console(message):
            is_expected = message.text.startswith("Failed to load resource") and any(
                str(each) in message.text for each in failures
            )
            if message.type == "error" and not is_expected:
                problems.append(message.text)

        def on_request(request):
            if not request.url.startswith(f"{running.url}/") or (key and key in request.url):
                problems.append(request.url)

        page = await browser.new_page(**screen)
        page.on("console", on_console)
        page.on("request", on_request)
        page.on("pageerror", lambda error: problems.append(error))
        await page.add_init_script(_FAST_POLLS)
        await page.goto(f"{running.url}/ui#/{view}")
        if key:
            await enter_key(page, key)
        await expect(page.get_by_role("navigation").or_(page.get_by_label("API key"))).to_be_visible()
        return page

    yield open_page
    # It depends on `cleanup`, so the pages close before the gateways do.
    for context in browser.contexts:
        await context.close()
    assert problems == []
