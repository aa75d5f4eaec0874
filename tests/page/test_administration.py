"""Usage, requests, keys and teams in Chromium."""

import csv
import re

import pytest
import pytest_asyncio
from playwright.async_api import expect

from gateway.server.ui import listing
from tests.page.browser import button, cell, enter_key, field, figure, link, rows
from tests.support.company import ENGINE, MANAGER, READER, admin, chat, company, create_key
from tests.support.gateway import eventually
from tests.support.openai_backend import fails

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(loop_scope="module")
async def settings(backend, sqlite):
    teams = {"search": {"budget": {"usd": 4}}, "ads": {}}
    keys = {"ann": {"team": "search", "limits": {"requests_per_minute": 100}}, "bob": {"team": "ads"}}
    return company((await backend(ENGINE)).url, keys, teams=teams, database=sqlite)


async def written(running, count):
    async def has_all():
        return len((await admin(running, "GET", "requests"))["data"]) == count

    await eventually(has_all)


async def spend(running, **dollars):
    for name, count in dollars.items():
        for _ in range(count):
            assert (await chat(running, f"secret-of-{name}")).status == 200
    await written(running, sum(dollars.values()))


async def downloaded(page):
    async with page.expect_download() as download:
        await button(page, "Download CSV").click()
    return list(csv.DictReader((await (await download.value).path()).read_text().splitlines()))


async def test_usage_is_shown_against_budgets_and_can_be_narrowed(gateway, settings, visit):
    running = await gateway(settings)
    page = await visit(running, "usage", READER)
    await expect(page.get_by_role("heading", name="No usage on these days")).to_be_visible()
    await spend(running, ann=3, bob=1)
    await page.reload()

    teams = rows(page, "Usage by team")
    await expect(teams.locator("th")).to_have_text(["search", "ads"])
    await expect(cell(teams, "Spend")).to_have_text(["$3.00", "$1.00"])
    await expect(cell(teams.first, "Budget")).to_have_text("$3.00 of $4.00 this month")
    await expect(figure(field(page, "Totals"), "Spend")).to_have_text("$4.00")
    assert [(row["team"], row["cost_usd"]) for row in await downloaded(page)] == [
        ("ads", "1.0"),
        ("search", "3.0"),
    ]

    await page.get_by_role("radio", name="Tokens").check()
    await expect(page.locator("figcaption")).to_have_text("All days search 36 ads 12")
    await page.get_by_role("group", name="Chart by day").press("ArrowLeft")
    await expect(page.locator("figcaption")).to_have_text(
        f"{await field(page, 'To').input_value()} search 36 ads 12"
    )

    await link(page, "search").click()
    await expect(rows(page, "Usage by key").locator("th")).to_have_text(["ann"])
    await page.go_back()
    await page.get_by_role("radio", name="Model").check()
    await expect(cell(rows(page, "Usage by model"), "Tokens in")).to_have_text(["40"])
    await field(page, "From (UTC)").fill("2020-01-01")
    await field(page, "To").fill("2020-01-31")
    await button(page, "Show").click()
    await expect(page.get_by_role("heading", name="No usage on these days")).to_be_visible()


async def test_a_request_is_found_with_each_of_its_attempts(gateway, backend, settings, visit):
    settings["backends"]["broken"] = {"type": "vllm", "url": (await backend(fails(500, "Out of memory"))).url}
    model = settings["models"]["m"]
    model["targets"] = ["broken", {"backend": "b", "priority": 1, "price": model["price"]}]
    running = await gateway(settings)
    served = await chat(running, "secret-of-ann", headers={"x-request-id": "wanted"})
    assert served.status == 200, served.body
    for _ in range(51):
        await chat(running, "secret-of-bob", model="none")
    await written(running, 52)
    page = await visit(running, "requests", READER, failures=[400])
    found = rows(page, "Requests")
    await expect(found).to_have_count(50)
    await link(page, "Older").click()
    await expect(found.locator(".badge")).to_have_text(["404", "200"])

    async def search(label, text):
        await field(page, label).fill(text)
        await field(page, label).press("Enter")

    await search("Key", "ann")
    await expect(cell(found, "Cost")).to_have_text(["$1.00"])
    await search("Status", "Failed")
    await expect(page.get_by_role("heading", name="No request matches")).to_be_visible()
    await search("Status", "bad")
    await expect(page.get_by_role("alert")).to_contain_text("such as 429, or `failed`")
    await expect(button(page, "Try again")).to_have_count(0)
    await page.go_back()
    await expect(field(page, "Status")).to_have_value("Failed")
    await search("Key", "")
    await expect(cell(found, "Error")).to_have_text(["model_not_found"] * 50)

    await field(page, "Status").fill("")
    await search("Request id", "wanted")
    await expect(cell(rows(page, "Attempts"), "Backend")).to_have_text(["broken", "b"])
    await expect(cell(rows(page, "Attempts").first, "Error")).to_contain_text("Out of memory")


async def test_keys_and_teams_are_created_changed_rotated_and_revoked(gateway, settings, visit):
    running = await gateway(settings)
    page = await visit(running, "teams", MANAGER, failures=[400, 409])
    dialog = page.get_by_role("dialog")

    async def submit(action, fields=None):
        for label, value in (fields or {}).items():
            await field(dialog, label).fill(value)
        await button(dialog, action).click()

    async def take_secret():
        secret = await field(dialog, "Secret").input_value()
        await button(dialog, "Done").click()
        await expect(dialog).to_have_count(0)
        assert secret not in await page.content() + await page.evaluate("JSON.stringify(sessionStorage)")
        return secret

    await button(page, "New team").click()
    await submit("Create", {"Name": "data", "Budget in USD": "10"})
    await expect(rows(page, "teams").filter(has_text="data")).to_contain_text("$0.00 of $10.00 this month")

    await link(page, "Keys").click()
    await button(page, "New key").click()
    await submit("Create", {"Name": "ci/nightly", "Team": "dta", "Requests a minute": "50"})
    await expect(dialog.get_by_role("alert")).to_contain_text("there is no team")
    await submit("Create", {"Team": "data"})
    first = await take_secret()
    assert (await chat(running, first)).headers["x-ratelimit-limit-requests"] == "50"

    await admin(running, "PATCH", "keys/ci/nightly", {"expires": "2099-01-01T12:30:00Z", "weight": 3})
    await page.reload()
    await button(page, "Edit ci/nightly").click()
    await dialog.get_by_label("Period").select_option("week")
    await submit("Save", {"Budget in USD": "5", "Requests a minute": ""})
    await expect(rows(page, "keys").filter(has_text="nightly")).to_contain_text("$1.00 of $5.00 this week")
    saved = await admin(running, "GET", "keys/ci/nightly")
    assert (saved["limits"], saved["weight"], saved["expires"][:16]) == (None, 3, "2099-01-01T12:30")

    await button(page, "Rotate ci/nightly").click()
    await dialog.get_by_label("The old secret").select_option("At once")
    await submit("Rotate")
    second = await take_secret()
    assert [(await chat(running, key)).status for key in (first, second)] == [401, 200]

    await button(page, "Revoke ci/nightly").click()
    await submit("Revoke")
    await expect(rows(page, "keys").filter(has_text="nightly")).to_have_count(0)
    assert (await chat(running, second)).status == 401
    await link(page, "Teams").click()
    await button(page, "Delete data").click()
    await submit("Delete")
    await expect(rows(page, "teams").locator("th")).to_have_text(["ads", "search"])


async def test_an_admin_searches_keys_but_cannot_change_them(gateway, settings, visit, monkeypatch):
    monkeypatch.setattr(listing, "PAGE_SIZE", 3)
    running = await gateway(settings)
    await create_key(running, "zoe")
    page = await visit(running, "keys", READER)
    names = rows(page, "keys").get_by_role("link")
    await expect(names).to_have_text(["ann", "bob", "manager"])
    await expect(cell(rows(page, "keys"), "Models")).to_have_text(["its team’s", "its team’s", "all"])
    await link(page, "Next").click()
    await expect(names).to_have_text(["reader", "zoe"])
    await expect(page.get_by_role("main").get_by_role("button")).to_have_text(["Search"])
    await field(page, "Name contains").fill("AN")
    await button(page, "Search").click()
    await expect(names).to_have_text(["ann", "manager"])


async def test_a_caller_that_is_no_admin_sees_only_its_own(gateway, settings, visit):
    running = await gateway(settings)
    await spend(running, ann=1, bob=2)
    page = await visit(running, "usage?by=key", "secret-of-ann")
    await expect(rows(page, "Usage by key").locator("th")).to_have_text(["ann"])
    await expect(figure(page, "Budget of the team search")).to_have_text("$1.00 of $4.00 this month")
    assert [row["key"] for row in await downloaded(page)] == ["ann"]
    await link(page, "Requests").click()
    await expect(rows(page, "Requests")).to_have_count(1)
    await link(page, "Keys").click()
    await expect(cell(rows(page, "Limits"), "Allowed")).to_have_text(["100"])
    await link(page, "Teams").click()
    await expect(figure(page, "Team")).to_have_text("search")
    await link(page, "Fleet").click()
    await expect(page.get_by_role("main")).to_contain_text("admin: true")


async def test_a_revoked_key_brings_back_the_form_and_keeps_the_text(gateway, settings, visit):
    running = await gateway(settings)
    secret = await create_key(running, "boss", manage=True)
    page = await visit(running, "keys", secret, failures=[401])
    await button(page, "Rotate boss").click()
    await page.get_by_label("The old secret").select_option("At once")
    await button(page, "Rotate").click()
    await button(page, "Done").click()

    await link(page, "Playground").click()  # It goes on with the new secret.
    await field(page, "Message").fill("Half a thought")
    await admin(running, "DELETE", "keys/boss")
    await expect(page.get_by_role("alert")).to_contain_text(re.compile("not valid.*401"))
    await enter_key(page, READER)
    await expect(field(page, "Message")).to_have_value("Half a thought")


async def test_a_database_outage_is_shown_and_can_be_retried(gateway, settings, visit, postgres):
    running = await gateway(settings | {"database": postgres.new_database().url})
    await spend(running, ann=1)
    page = await visit(running, "fleet", READER, failures=[503])
    postgres.stop()
    try:
        await expect(page.get_by_role("alert")).to_contain_text("The database is down")
        await link(page, "Usage").click()
        await expect(page.get_by_role("alert")).to_contain_text("database_unavailable")
    finally:
        postgres.start()

    async def is_back():
        return (await running.get("/ui/usage", key=READER)).status == 200

    await eventually(is_back)
    await button(page, "Try again").click()
    await expect(cell(rows(page, "Usage by team"), "Spend")).to_have_text(["$1.00"])
