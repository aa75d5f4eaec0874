"""What a span keeps of its request until the export thread gets to it: bytes, and a known amount."""

from __future__ import annotations

from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from gateway.telemetry.output import MAX_KEPT, KeptOutput
from gateway.telemetry.record import Record

MAX_VALUES = 200_000
"""Decoding holds the interpreter lock, for a time that grows with the number of values."""
MAX_ERROR = 8192

_OVERHEAD = 2048
_decode = msgspec.json.Decoder().decode


class Capture(Struct, kw_only=True):
    record: Record
    """Without its body, output, error and tokens, which hold on to far more than a span needs."""
    request: bytes
    output: KeptOutput
    error: str | None
    counted: dict[str, int]
    """What a token route answered, in numbers."""
    truncated: bool
    size: int

    @classmethod
    def of(cls, record: Record, output: KeptOutput) -> Capture:
        request = b"" if record.body is None else bytes(record.body)
        error = record.error
        slim = replace(record, body=None, error=None, tokenized=None)
        for name in "original_model", "request_model", "response_model":
            if model := getattr(slim, name):
                setattr(slim, name, model[:256])
        return cls(
            record=slim,
            request=request[:MAX_KEPT],
            output=output,
            error=error.message[:MAX_ERROR] if error else None,
            counted=_counted(record),
            truncated=len(request) > MAX_KEPT or output.is_cut,
            size=min(len(request), MAX_KEPT) + output.size + _OVERHEAD,
        )


def _counted(record: Record) -> dict[str, int]:
    results = record.tokenized
    if not results:
        return {}
    known = {
        "max_model_len": results[0].max_model_len or 0,
        "tokens_returned": sum(len(result.tokens or ()) for result in results),
        "token_strings_returned": sum(len(result.token_strs or ()) for result in results),
    }
    total = sum(result.count for result in results)
    return {"token_count": total} | {name: number for name, number in known.items() if number > 0}


def decode(data: bytes) -> Any:
    """The JSON value, or None for what is not JSON or would take too long."""
    if len(data) > MAX_VALUES and sum(map(data.count, b",[{")) > MAX_VALUES:
        return None
    try:
        return _decode(data)
    except (ValueError, msgspec.MsgspecError, RecursionError):
        return None
