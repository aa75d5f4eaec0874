"""One line of JSON for each request. It holds no prompt, key or error text."""

import json
import re
import time
from collections.abc import Sequence

import msgspec

from gateway.core.periods import timestamp
from gateway.core.usage import Usage
from gateway.telemetry.log_writer import STDOUT
from gateway.telemetry.record import Record, Tried

MAX_TEXT = 200

# A backend chooses its own error codes, and could put anything there.
_CODE = re.compile(r"[\w.-]{1,64}", re.ASCII)
# ASCII only, so that a client's text cannot put a line break or a terminal escape in the log.
_encode = json.JSONEncoder(separators=(",", ":"), ensure_ascii=True).encode
_NO_USAGE = Usage()


class LogEntry(msgspec.Struct, omit_defaults=True, gc=False):
    """The ledger stores these too, so a field's name is a part of its format."""

    time: str | float
    request_id: str
    client: str | None = None
    key: str | None = None
    team: str | None = None
    user: str | None = None
    route: str | None = None
    status: int | None = None
    error: str | None = None
    model: str | None = None
    backend: str | None = None
    attempts: int | None = None
    stream: bool | None = None
    duration_ms: float | None = None
    queue_ms: float | None = None
    first_token_ms: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_input_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    usage_estimated: bool | None = None
    cache_miss: str | None = None
    cost_usd: float | None = None
    unpriced: bool | None = None
    trace_id: str | None = None
    # Only the ledger has these.
    tried: Sequence[Tried] | None = None
    key_id: str | None = None


class AccessLog:
    def add(self, record: Record, trace_id: str | None) -> None:
        entry = log_entry(record, trace_id, timestamp(time.time()))
        STDOUT.write(f"{_encode(msgspec.to_builtins(entry))}\n")

    def close(self) -> None:
        STDOUT.drain()


def log_entry(record: Record, trace_id: str | None, now: str | float) -> LogEntry:
    usage = record.usage or _NO_USAGE
    return LogEntry(
        time=now,
        request_id=record.request_id[:MAX_TEXT],
        client=record.client,
        key=record.key,
        team=record.team,
        user=record.user,
        route=record.route,
        status=record.status,
        error=safe_code(record.error.code) if record.error else None,
        model=record.original_model[:MAX_TEXT] if record.original_model else record.model,
        backend=record.backend,
        attempts=record.attempts or None,
        stream=record.stream or None,
        duration_ms=_milliseconds(record.ended - record.started),
        queue_ms=record.queue_wait and _milliseconds(record.queue_wait),
        first_token_ms=record.first_token and _milliseconds(record.first_token - record.started),
        input_tokens=usage.input,
        output_tokens=usage.output,
        cached_input_tokens=usage.cached_input,
        cache_write_tokens=usage.cache_write,
        reasoning_tokens=usage.reasoning,
        usage_estimated=usage.estimated or None,
        cache_miss=str(record.cache_miss) if record.cache_miss else None,
        cost_usd=record.cost and round(record.cost, 9),
        unpriced=record.is_unpriced or None,
        trace_id=trace_id,
    )


def safe_code(code: str | None) -> str | None:
    return code if code and _CODE.fullmatch(code) else None


def _milliseconds(seconds: float) -> float:
    return round(10_000 * seconds) / 10
