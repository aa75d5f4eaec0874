"""One line of JSON for each request. It holds no prompt, key or error text."""

import json
import logging
import re
import sys
from datetime import UTC, datetime

from msgspec.structs import asdict

from gateway.telemetry.record import Record

MAX_TEXT = 200

# A backend chooses its own error codes, and could put anything there.
_CODE = re.compile(r"[\w.-]{1,64}", re.ASCII)
# ASCII only, so that no reader finds a line break or a terminal escape in a client's text.
_encode = json.JSONEncoder(separators=(",", ":"), ensure_ascii=True).encode

logger = logging.getLogger("gateway.access")


def log_request(record: Record, trace_id: str | None) -> None:
    if not logger.handlers:
        logger.addHandler(logging.StreamHandler(sys.stdout))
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
        "first_token_ms": record.first_token and round(1000 * (record.first_token - record.started), 1),
        **{f"{kind}_tokens": count for kind, count in (asdict(record.usage) if record.usage else {}).items()},
        "cost_usd": record.cost and round(record.cost, 9),
        "trace_id": trace_id,
    }
    logger.info(_encode({name: value for name, value in fields.items() if value is not None}))


def _error_code(record: Record) -> str | None:
    code = record.error and record.error.code
    return code if code and _CODE.fullmatch(code) else None


# The lines keep their own format and switch, whatever the rest of the log does.
logger.setLevel(logging.INFO)
logger.propagate = False
