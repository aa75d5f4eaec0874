"""What all views share, in Chromium: the key, addresses, the keyboard and the phone's width."""

import pytest
from playwright.async_api import expect

from tests.page.browser import PHONE, button, enter_key, field, link
from tests.support.company import ENGINE, MANAGER, chat, command, company, create_key, rows
from tests.support.gateway import eventually, one_backend, write_config

pytestmark = pytest.mark.asyncio(loop_scope="module")

VIEWS = ("Playground", "Fleet", "Usage", "Requests", "Keys", "Teams")


async def test_it_asks_for_a_key_and_keeps_it_for_the_tab(gateway, visit):
    models = {"m": {"tokenizer": "characters"}, "other": {"tokenizer": "characters"}}
    keys = {"team": {"key": "team-secret", "models": ["m"]}}
    page = await visit(await gateway({"models": models, "keys": keys}), failures=[401])
    await expect(field(page, "API key")).to_be_focused()
    await page.keyboard.type("wrong\n")
    await expect(page.get_by_role("alert")).to_contain_text("not valid")
    await page.keyboard.type("team-secret\n")
    await expect(page.get_by_role("banner")).to_contain_text("Forget key")
    await page.reload()
    await expect(field(page, "Model").locator("option")).to_have_text(["m"])
    assert await page.evaluate("[localStorage.length, document.cookie]") == [0, ""]

    await button(page, "Forget key").click()
    await expect(field(page, "API key")).to_be_visible()
    assert "team-secret" not in await page.evaluate("JSON.stringify(sessionStorage)")


async def test_views_have_addresses_and_name_the_setting_that_they_need(gateway, visit):
    page = await visit(await gateway({"models": {"m": {"tokenizer": "characters"}}}), "nowhere")
    await expect(page.get_by_role("main")).to_have_text("There is no view at this address")
    for view in VIEWS:
        await link(page, view).click()
        await expect(page).to_have_title(f"{view} · Token Gateway")
        if view not in ("Playground", "Fleet"):
            await expect(page.get_by_role("main")).to_contain_text("database: gateway.db")
    await page.reload()
    for view in reversed(VIEWS):
        await expect(page.locator("[aria-current=page]")).to_have_text(view)
        await page.go_back()


async def test_an_anonymous_caller_can_enter_a_key_for_the_ledger(gateway, backend, visit, sqlite, tmp_path):
    config = one_backend((await backend(ENGINE)).url, database=sqlite, server={"allow_anonymous": True})
    running = await gateway(config)
    status, secret, _ = await command(
        "keys", "create", "ops", "--admin", "--config", write_config(tmp_path / "keys.yaml", config)
    )
    assert status == 0
    page = await visit(running, "keys", failures=[401])
    await button(page.get_by_role("main"), "Enter a key").click()
    await enter_key(page, secret.strip())
    await expect(link(page, "ops")).to_be_visible()

    await command("keys", "revoke", "ops", "--config", tmp_path / "keys.yaml")
    await expect(button(page, "Cancel")).to_be_visible()  # The page knows by now that it needs no key.
    await expect(page.get_by_role("alert")).to_contain_text("not valid")


async def test_a_key_is_made_by_keyboard_alone(gateway, backend, visit, sqlite):
    running = await gateway(company((await backend(ENGINE)).url, database=sqlite))
    page = await visit(running, key=MANAGER)

    async def tab_to(target):
        await expect(target).to_be_visible()
        for _ in range(30):
            await page.keyboard.press("Tab")
            if await target.evaluate("element => element === document.activeElement"):
                return await page.keyboard.press("Enter")
        raise AssertionError(f"Tab never reached {target}")

    await tab_to(link(page, "Keys"))
    await tab_to(button(page, "New key"))
    await expect(field(page, "Name")).to_be_focused()
    await page.keyboard.press("Escape")
    await expect(button(page, "New key")).to_be_focused()
    await page.keyboard.press("Enter")
    await expect(field(page, "Name")).to_be_focused()
    await page.keyboard.type("typed\n")
    await expect(field(page, "Secret")).to_be_focused()
    await tab_to(button(page, "Done"))
    await expect(link(page, "typed")).to_be_visible()
    await expect(button(page, "New key")).to_be_focused()


async def test_no_view_is_wider_than_a_phone(gateway, backend, visit, sqlite):
    long = "a-name-without-any-space" * 4
    config = company((await backend(ENGINE)).url, teams={long: {"budget": {"usd": 9}}}, database=sqlite)
    config["models"][long] = config["models"]["m"]
    running = await gateway(config)
    await chat(running, await create_key(running, f"{long}-key", team=long), model=long)
    await eventually(lambda: rows(running, "requests"))
    page = await visit(running, key=MANAGER, screen=PHONE)
    for view in VIEWS:
        await link(page, view).click()
        await expect(page.get_by_role("heading", level=1)).to_have_text(view)
        await expect(page.get_by_role("main")).to_contain_text(long)
        assert await page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"], view
    await link(page, "Keys").click()
    await button(page, "New key").click()
    await expect(button(page, "Create")).to_be_in_viewport(ratio=1)
