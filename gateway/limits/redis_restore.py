"""Puts the ledger's spending back into a store that has lost its data.

No gateway charges money while the marker is missing, and the marker is written last. Several gateways may
try at once: the first claims the work, and the others wait until it is done or its claim expires.
A sum that exists is never changed, so adding a ledger to a running store loses nothing.

The marker lists how far each process had written to the ledger. Each then charges what it has used since.
"""

import asyncio
import secrets

import msgspec

from gateway.limits.redis_connection import RedisConnection
from gateway.limits.redis_report import MARKER, spent_key
from gateway.limits.spending import SpendingSource

SUMS_AT_ONCE = 5000
CLAIM_SECONDS = 2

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


async def restore(connection: RedisConnection, ledger: SpendingSource) -> None:
    """Returns once there is a marker. Raises a `GatewayError` while the database is unavailable."""
    spent, written = await ledger.spending()
    sums = [(spent_key(id, period), repr(usd)) for id, each in spent.items() for period, usd in each.items()]
    step: dict[str, object] = {"id": secrets.token_hex(8), "claim_seconds": CLAIM_SECONDS}
    start, outcome = 0, b""
    while outcome != b"done":
        some = dict(sums[start : start + SUMS_AT_ONCE])
        step |= {
            "sums": list(some.values()),
            "written": written if start + SUMS_AT_ONCE >= len(sums) else None,
        }
        outcome = await connection.run(
            _SCRIPT, [MARKER, f"{MARKER}:claim", *some], msgspec.msgpack.encode(step)
        )
        if outcome == b"claimed":
            await asyncio.sleep(0.05)
        else:
            start += SUMS_AT_ONCE
