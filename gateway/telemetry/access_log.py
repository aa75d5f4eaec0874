"""One line of JSON for each request. It holds no prompt, key or error text."""

import json
import re
from datetime import UTC, datetime

from gateway.telemetry.log_writer import STDOUT
from gateway.telemetry.record import Record

MAX_TEXT = 200

# A backend chooses its own error codes, and could put anything there.
_CODE = re.compile(r"[\w.-]{1,64}", re.ASCII)
# ASCII only, so that a client's text cannot put a line break or a terminal escape in the log.
_encode = json.JSONEncoder(separators=(",", ":"), ensure_ascii=True).encode


class AccessLog:
    def add(self, record: Record, trace_id: str | None) -> None:
        STDOUT.write(f"{_line(record, trace_id)}\n")

    def close(self) -> None:
        STDOUT.drain()


def _line(record: Record, trace_id: str | None) -> str:
    fields = {
        "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "request_id": record.request_id[:MAX_TEXT],
        "client": record.client,
        "key": record.key,
        "route": record.route,
        "status": record.status,
        "error": _error_code(record),
        "model": record.original_model[:MAX_TEXT] if record.original_model else record.model,
        "backend": record.backend,
        "attempts": record.attempts or None,
        "stream": record.stream or None,
        "duration_ms": round(1000 * (record.ended - record.started), 1),
        "queue_ms": record.queue_wait and round(1000 * record.queue_wait, 1),
        "first_token_ms": record.first_token and round(1000 * (record.first_token - record.started), 1),
        **{
            f"{kind}_tokens": count
            for kind, count in (record.usage.by_type() if record.usage else {}).items()
        },
        "usage_estimated": True if record.usage and record.usage.estimated else None,
        "cache_miss": record.cache_miss and str(record.cache_miss),
        "cost_usd": record.cost and round(record.cost, 9),
        "unpriced": record.is_unpriced or None,
        "trace_id": trace_id,
    }
    return _encode({name: value for name, value in fields.items() if value is not None})


def _error_code(record: Record) -> str | None:
    code = record.error and record.error.code
    return code if code and _CODE.fullmatch(code) else None
