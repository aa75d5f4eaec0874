"""Puts the ledger's spending back into a store that has lost its data.

No gateway charges money while the marker is missing, and the marker is written last. Several gateways may
try at once: the first claims the work, and the others wait until it is done or its claim expires.
A sum that exists is never changed, so adding a ledger to a running store loses nothing.

The marker lists how far each process had written to the ledger. Each then charges what it has used since.
"""

import asyncio
import secrets

import msgspec

from gateway.core.errors import GatewayError
from gateway.limits.redis_connection import RedisConnection
from gateway.limits.redis_report import MARKER, spent_key
from gateway.limits.spending import Spending, SpendingSource

SUMS_AT_ONCE = 5000
CLAIM_SECONDS = 2
READ_WAIT = 1.0
"""Seconds that requests wait for the ledger. After that, those with a budget are refused."""

_SCRIPT = """
local marker, claim = KEYS[1], KEYS[2]
local step = cmsgpack.unpack(ARGV[1])
if redis.call('EXISTS', marker) == 1 then return 'done' end
if (redis.call('GET', claim) or step.id) ~= step.id then return 'claimed' end
redis.call('SET', claim, step.id, 'EX', step.claim_seconds)
for i, usd in ipairs(step.sums) do
  redis.call('SET', KEYS[i + 2], usd, 'NX', 'EX', 62 * 86400)
end
if not step.written then return 'more' end
redis.call('HSET', marker, 'id', step.id)
for writer, batch in pairs(step.written) do
  redis.call('HSET', marker, writer, batch)
end
redis.call('DEL', claim)
return 'done'
"""


class Restorer:
    def __init__(self, connection: RedisConnection, ledger: SpendingSource) -> None:
        self._connection = connection
        self._ledger = ledger
        self._reading: asyncio.Task[Spending | None] | None = None

    async def restore(self) -> bool:
        """Whether there is a marker now. Only the first try waits for the ledger."""
        if self._reading is None:
            self._reading = asyncio.create_task(self._read(0))
            await asyncio.wait([self._reading], timeout=READ_WAIT)
        if not self._reading.done():
            return False
        if (spending := self._reading.result()) is None:
            self._reading = asyncio.create_task(self._read(READ_WAIT))
            return False
        self.reset()
        await _write(self._connection, *spending)
        return True

    def reset(self) -> None:
        """Forget what was read, which would be out of date at the next loss."""
        if self._reading is not None:
            self._reading.cancel()
        self._reading = None

    async def _read(self, delay: float) -> Spending | None:
        await asyncio.sleep(delay)
        try:
            return await self._ledger.spending()
        except GatewayError:
            return None


async def _write(
    connection: RedisConnection, spent: dict[str, dict[str, float]], written: dict[str, int]
) -> None:
    sums = [(spent_key(id, period), repr(usd)) for id, each in spent.items() for period, usd in each.items()]
    step: dict[str, object] = {"id": secrets.token_hex(8), "claim_seconds": CLAIM_SECONDS}
    start, outcome = 0, b""
    while outcome != b"done":
        some = dict(sums[start : start + SUMS_AT_ONCE])
        is_last = start + SUMS_AT_ONCE >= len(sums)
        step.update(sums=list(some.values()), written=written if is_last else None)
        keys = [MARKER, f"{MARKER}:claim", *some]
        outcome = await connection.run(_SCRIPT, keys, msgspec.msgpack.encode(step))
        if outcome == b"claimed":
            await asyncio.sleep(0.05)
        else:
            start += SUMS_AT_ONCE
