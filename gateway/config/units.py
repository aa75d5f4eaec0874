"""Durations and sizes as people write them."""

import re
from typing import Any

_AMOUNT = r"(\d+(?:\.\d+)?|\.\d+)"
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_STEP = rf"{_AMOUNT} ?(ms|s|m|h|d)"
_BYTES = {"": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmg", 1)
    for suffix, base in (("", 1000), ("i", 1024))
}

DURATION = rf"^(?:{_AMOUNT}|(?:{_STEP} ?)+)$"
SIZE = rf"^{_AMOUNT} ?([kKmMgG][iI]?)?[bB]?$"


def seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not re.match(DURATION, value := value.strip()):
        raise ValueError("must be a duration, such as 500ms, 30s, 10m, 1h30m or a number of seconds")
    steps = re.findall(_STEP, value) or [(value, "s")]
    return sum(float(amount) * _SECONDS[unit] for amount, unit in steps)


def size(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not (match := re.match(SIZE, value.strip())):
        raise ValueError("must be a size, such as 512KiB, 64MiB, 1GB or a number of bytes")
    return int(float(match[1]) * _BYTES[(match[2] or "").lower()])
