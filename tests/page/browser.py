"""Chromium without its background traffic, and ways to find things on the page."""

import shutil

from tests.support.needs import missing

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'
PHONE = {"viewport": {"width": 360, "height": 700}, "has_touch": True, "is_mobile": True}
LAPTOP = {"viewport": {"width": 1366, "height": 768}}

_OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


async def launch(playwright):
    if (chromium := shutil.which("chromium")) is None:
        missing("chromium is not on PATH")
    return await playwright.chromium.launch(executable_path=chromium, args=_OFFLINE)


async def enter_key(page, key):
    await page.get_by_label("API key").fill(key)
    await page.keyboard.press("Enter")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def field(page, label):
    return page.get_by_label(label, exact=True)


def link(page, name):
    return page.get_by_role("link", name=name, exact=True)


def rows(page, table):
    return page.get_by_role("table", name=table, exact=True).locator("tbody tr")


def cell(row, column):
    return row.locator(f'td[data-label="{column}"]')


def figure(within, label):
    """The value beside a label, in a list of tiles or facts."""
    return within.locator(f'dt:text-is("{label}") + dd')
