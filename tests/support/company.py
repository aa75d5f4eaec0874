"""A gateway with a manager's key, whose every chat uses 12 tokens and costs one dollar."""

import asyncio
import sys

from tests.support.gateway import one_backend
from tests.support.openai_backend import says, usage

MANAGER, READER = "secret-of-manager", "secret-of-reader"
ENGINE = says(used=usage(10, 2))


def company(url, keys=None, **top):
    own = {"manager": {"key": MANAGER, "manage": True}, "reader": {"key": READER, "admin": True}}
    listed = {name: {"key": f"secret-of-{name}", **settings} for name, settings in (keys or {}).items()}
    return one_backend(
        url, "vllm", model={"price": {"input": 0, "output": 500_000}}, keys=own | listed, **top
    )


def chat(running, key, **fields):
    return running.chat(key, **{"max_tokens": 2, **fields})


async def statuses(running, key, count):
    return [(await chat(running, key)).status for _ in range(count)]


async def admin(running, method, path, body=None, status=200, key=MANAGER):
    answer = await running.request(method, f"/admin/{path}", body, key=key)
    assert answer.status == status, answer.body
    return answer.json


async def create_key(running, name, **settings):
    return (await admin(running, "POST", "keys", {"name": name, **settings}, 201))["key"]


async def rows(running, path):
    return (await admin(running, "GET", path, key=READER))["data"]


async def command(*arguments):
    """The exit status, standard output and standard error of `gateway`."""
    pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.PIPE}
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "gateway", *map(str, arguments), **pipes
    )
    output, errors = await process.communicate()
    return process.returncode, output.decode(), errors.decode()
