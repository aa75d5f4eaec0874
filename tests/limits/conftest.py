import types
from datetime import UTC, datetime

import pytest

from gateway.config.schema import StoreSettings
from gateway.limits import memory_store, redis_connection
from gateway.limits.limiter import Limiter
from tests.support.redis import RedisServer


@pytest.fixture
def redis(tmp_path, cleanup):
    return cleanup.enter_context(RedisServer(tmp_path))


@pytest.fixture
def redis_limiter(redis, cleanup):
    """Makes limiters that share one store, as separate gateways do."""

    def make(on_failure="allow"):
        limiter = Limiter(StoreSettings(url=redis.url, on_failure=on_failure))
        cleanup.push_async_callback(limiter.close)
        return limiter

    return make


class Clock:
    """A store's clock, which stands still until it is moved. It is years from this machine's."""

    def __init__(self, publish=lambda now: None):
        self._publish = publish
        self.set("2041-01-30T12:00:00.250")

    def set(self, moment):
        self.now = datetime.fromisoformat(moment).replace(tzinfo=UTC).timestamp()
        self._publish(self.now)

    def advance(self, seconds):
        self.now += seconds
        self._publish(self.now)


@pytest.fixture
def redis_clock(redis, monkeypatch):
    """Runs the real script, with a list in place of the TIME command."""
    assert redis_connection.SCRIPT.count("redis.call('TIME')") == 1
    script = redis_connection.SCRIPT.replace("redis.call('TIME')", "redis.call('LRANGE', 'clock', 0, 1)")
    monkeypatch.setattr(redis_connection, "SCRIPT", script)
    return Clock(lambda now: redis.client.lpush("clock", round(now % 1 * 1e6), int(now)))


@pytest.fixture
def memory_clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(
        memory_store, "time", types.SimpleNamespace(time=lambda: clock.now, monotonic=lambda: clock.now)
    )
    return clock
