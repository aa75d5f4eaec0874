"""One line of JSON for each request. It holds no prompt, key or error text."""

import json
import re
import time
from typing import Any

from gateway.core.periods import timestamp
from gateway.core.usage import TOKEN_TYPES, Usage
from gateway.telemetry.log_writer import STDOUT
from gateway.telemetry.record import Record

MAX_TEXT = 200
FIELDS = (
    *("time", "request_id", "client", "key", "team", "user", "route", "status", "error", "model", "backend"),
    *("attempts", "stream", "duration_ms", "queue_ms", "first_token_ms"),
    *(f"{kind}_tokens" for kind in TOKEN_TYPES),
    *("usage_estimated", "cache_miss", "cost_usd", "unpriced", "trace_id"),
)

# A backend chooses its own error codes, and could put anything there.
_CODE = re.compile(r"[\w.-]{1,64}", re.ASCII)
# ASCII only, so that a client's text cannot put a line break or a terminal escape in the log.
_encode = json.JSONEncoder(separators=(",", ":"), ensure_ascii=True).encode
_NO_USAGE = Usage()


class AccessLog:
    def add(self, record: Record, trace_id: str | None) -> None:
        line = _encode({"time": timestamp(time.time()), **log_fields(record, trace_id)})
        STDOUT.write(f"{line}\n")

    def close(self) -> None:
        STDOUT.drain()


def log_fields(record: Record, trace_id: str | None) -> dict[str, Any]:
    """Those of `FIELDS` that have a value, but for the time."""
    usage = record.usage or _NO_USAGE
    values = (
        record.request_id[:MAX_TEXT],
        record.client,
        record.key,
        record.team,
        record.user,
        record.route,
        record.status,
        record.error and safe_code(record.error.code),
        record.original_model[:MAX_TEXT] if record.original_model else record.model,
        record.backend,
        record.attempts or None,
        record.stream or None,
        round(1000 * (record.ended - record.started), 1),
        record.queue_wait and round(1000 * record.queue_wait, 1),
        record.first_token and round(1000 * (record.first_token - record.started), 1),
        *(usage.input, usage.output, usage.cached_input, usage.cache_write, usage.reasoning),
        usage.estimated or None,
        record.cache_miss and str(record.cache_miss),
        record.cost and round(record.cost, 9),
        record.is_unpriced or None,
        trace_id,
    )
    return {name: value for name, value in zip(FIELDS[1:], values, strict=True) if value is not None}


def safe_code(code: str | None) -> str | None:
    return code if code and _CODE.fullmatch(code) else None
