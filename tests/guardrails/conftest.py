import pytest
from aiohttp.test_utils import TestServer

from examples import pii_guardrail
from tests.support.gateway import one_backend


@pytest.fixture
async def pii():
    """The example guardrail's URL."""
    async with TestServer(pii_guardrail.application()) as server:
        yield str(server.make_url(""))


@pytest.fixture
def guarded(gateway):
    """Starts a gateway whose model has the guardrail `g`."""

    def start(engine, url, type="vllm", top=None, **settings):
        guardrails = {"g": {"url": getattr(url, "url", url), **settings}}
        return gateway(
            one_backend(engine.url, type, model={"guardrails": ["g"]}, guardrails=guardrails, **top or {})
        )

    return start
