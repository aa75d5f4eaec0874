import pytest

from gateway.scheduling import load_reports
from tests.support.redis import RedisServer
from tests.support.scheduling import Engine
from tests.support.tokenizers import hub_folder


@pytest.fixture(autouse=True)
def quick_reports(monkeypatch):
    for name in ("SATURATED_INTERVAL", "BUSY_INTERVAL", "IDLE_INTERVAL", "FAILED_INTERVAL"):
        monkeypatch.setattr(load_reports, name, 0.02)


@pytest.fixture
def engines(backend):
    async def start(count):
        return [await Engine().start(backend) for _ in range(count)]

    return start


@pytest.fixture
def redis(tmp_path, cleanup):
    return cleanup.enter_context(RedisServer(tmp_path))


@pytest.fixture
def tokenizer():
    return {"tokenizer": str(hub_folder())}


@pytest.fixture(params=["ids", "text"])
def either_form(request, tokenizer):
    """A model's settings with a local tokenizer, and without one."""
    return tokenizer if request.param == "ids" else {}
