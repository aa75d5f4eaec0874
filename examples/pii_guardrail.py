"""A guardrail that masks e-mail addresses and phone numbers: python examples/pii_guardrail.py [PORT]

It shows the API. Two regular expressions are no real PII filter.
"""

import re
import sys

from aiohttp import web

MASKS = {
    "[EMAIL]": re.compile(r"[\w.+-]{1,64}@[\w-]{1,63}(\.[\w-]{1,63}){1,8}"),
    "[PHONE]": re.compile(r"(?<![\w.])(\+\d{1,3}[ .-]?)?(\(\d{2,4}\)|\d{2,4})[ .-]?\d{3,4}[ .-]?\d{4}\b"),
}


def mask(text: str) -> str:
    for replacement, pattern in MASKS.items():
        text = pattern.sub(replacement, text)
    return text


async def check(request: web.Request) -> web.Response:
    texts = (await request.json())["texts"]
    masked = [mask(text) for text in texts]
    if masked == texts:
        return web.json_response({"action": "NONE"})
    return web.json_response({"action": "GUARDRAIL_INTERVENED", "texts": masked})


def application() -> web.Application:
    app = web.Application(client_max_size=64 * 2**20)
    app.router.add_post("/beta/litellm_basic_guardrail_api", check)
    return app


if __name__ == "__main__":
    web.run_app(application(), host="127.0.0.1", port=int(sys.argv[1]) if len(sys.argv) > 1 else 9000)
