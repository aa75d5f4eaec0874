"""A web application in a real Chromium, on another origin than the gateway's."""

from playwright.async_api import async_playwright

from tests.page.browser import launch
from tests.support.gateway import one_backend
from tests.support.openai_backend import says

CALL = """async ([url, method, key, body]) => {
    const headers = {authorization: `Bearer ${key}`, "content-type": "application/json", "x-sdk": "web"};
    try {
        const answer = await fetch(url, {method, headers, body: body && JSON.stringify(body)});
        return [answer.status, answer.headers.has("x-request-id"), await answer.text()];
    } catch {
        return ["blocked"];
    }
}"""


async def test_only_a_listed_origin_can_read_answers_streams_and_errors(backend, gateway):
    routes = {"/": lambda exchange: exchange.reply("<title>An application</title>", content_type="text/html")}
    listed, other = await backend(routes=routes), await backend(routes=routes)
    top = {"server": {"cors_origins": [listed.url]}, "keys": {"web": {"key": "secret-of-web"}}}
    running = await gateway(one_backend((await backend(says())).url, "vllm", **top))
    url, body = f"{running.url}/v1/responses", {"model": "m", "input": "Hi"}
    calls = {
        (200, "Hello there"): [url, "POST", "secret-of-web", body],
        (200, "response.completed"): [url, "POST", "secret-of-web", body | {"stream": True}],
        (401, "not valid"): [url, "POST", "wrong", body],
        (404, "Nothing is stored"): [f"{url}/resp_1", "DELETE", "secret-of-web", None],
    }
    async with async_playwright() as playwright:
        page = await (await launch(playwright)).new_page()
        await page.goto(listed.url)
        for (status, text), call in calls.items():
            answer = await page.evaluate(CALL, call)
            assert answer[:2] == [status, True] and text in answer[2]
        await page.goto(other.url)
        assert [await page.evaluate(CALL, call) for call in calls.values()] == [["blocked"]] * 4
