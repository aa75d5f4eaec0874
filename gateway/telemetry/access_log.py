"""One line of JSON for each request. It holds no prompt, key or error text."""

import contextlib
import json
import logging
import os
import re
import threading
from datetime import UTC, datetime
from queue import SimpleQueue

from gateway.telemetry.record import Record

MAX_TEXT = 200
MAX_QUEUED_LINES = 10_000
FLUSH_SECONDS = 1.0
STDOUT = 1

# A backend chooses its own error codes, and could put anything there.
_CODE = re.compile(r"[\w.-]{1,64}", re.ASCII)
# ASCII only, so that no reader finds a line break or a terminal escape in a client's text.
_encode = json.JSONEncoder(separators=(",", ":"), ensure_ascii=True).encode

logger = logging.getLogger(__name__)


class AccessLog:
    """Written by a thread, so that a reader who falls behind loses lines and holds up no request."""

    def __init__(self) -> None:
        self._lines: SimpleQueue[str | None] = SimpleQueue()
        self._writer: threading.Thread | None = None
        self._dropped = 0

    def add(self, record: Record, trace_id: str | None) -> None:
        if self._writer is None:
            self._writer = threading.Thread(target=self._write_lines, name="access-log", daemon=True)
            self._writer.start()
        if self._lines.qsize() < MAX_QUEUED_LINES:
            self._lines.put(_line(record, trace_id))
        else:
            self._dropped += 1

    def close(self) -> None:
        """Blocks until the last lines are out, or for `FLUSH_SECONDS`."""
        if self._writer is not None:
            self._lines.put(None)
            self._writer.join(FLUSH_SECONDS)

    def _write_lines(self) -> None:
        while (line := self._lines.get()) is not None:
            # One write a line, which a pipe keeps whole however many workers share it.
            with contextlib.suppress(OSError):
                os.write(STDOUT, f"{line}\n".encode())
            if self._dropped and self._lines.empty():
                logger.warning("The access log was not read fast enough: %d lines are lost.", self._dropped)
                self._dropped = 0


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
        "first_token_ms": record.first_token and round(1000 * (record.first_token - record.started), 1),
        **{
            f"{kind}_tokens": count
            for kind, count in (record.usage.by_type() if record.usage else {}).items()
        },
        "usage_estimated": True if record.usage and record.usage.estimated else None,
        "cost_usd": record.cost and round(record.cost, 9),
        "trace_id": trace_id,
    }
    return _encode({name: value for name, value in fields.items() if value is not None})


def _error_code(record: Record) -> str | None:
    code = record.error and record.error.code
    return code if code and _CODE.fullmatch(code) else None
