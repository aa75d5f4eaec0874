"""Figures, their verdicts, and how they are saved and printed."""

import os
import platform
import re
import subprocess
import time
from importlib.metadata import version
from pathlib import Path
from statistics import median

import msgspec

from tests.bench.process import CACHE, ROOT
from tests.bench.proxies import VERSIONS

SAVED = CACHE / "results.json"
CPU, EVENT_CPU, MEMORY = "CPU per request, µs", "CPU per event, µs", "Memory, MB"
Figures = dict[str, dict[str, list[float]]]
"""By row and then by column, one value per round."""


class Target(msgspec.Struct):
    claim: str
    values: list[float]
    """One per round. Empty when a peer that it needs was left out."""
    limit: float

    @property
    def verdict(self) -> str:
        if not self.values:
            return "not run"
        return "met" if median(self.values) <= self.limit else "**missed**"


class Result(msgspec.Struct):
    method: str
    figures: Figures
    targets: list[Target]
    setting: str = ""
    seconds: float = 0


def ratios(figures: Figures, column: str, row: str, base: str) -> list[float]:
    """Round by round, so that a slow minute weighs on both sides."""
    if base not in figures:
        return []
    return [ours / theirs for ours, theirs in zip(figures[row][column], figures[base][column], strict=True)]


def setting() -> str:
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    commit = subprocess.run(
        "git describe --always --dirty", shell=True, cwd=ROOT, capture_output=True, text=True
    )
    versions = VERSIONS | {name: version(name) for name in ("aiohttp", "uvloop", "tokenizers")}
    return (
        f"{cpu[1] if cpu else platform.machine()}, {os.cpu_count()} cores, {memory:.0f} GB, "
        f"Linux {platform.release()}, Python {platform.python_version()}; "
        f"{', '.join(f'{name} {each}' for name, each in versions.items())}; "
        f"gateway {commit.stdout.strip() or version('token-gateway')}, {time.strftime('%Y-%m-%d')}."
    )


def load() -> dict[str, Result]:
    return msgspec.json.decode(SAVED.read_bytes(), type=dict[str, Result]) if SAVED.exists() else {}


def save(name: str, result: Result) -> None:
    SAVED.write_bytes(msgspec.json.format(msgspec.json.encode(load() | {name: result})))


def section(name: str, result: Result) -> str:
    columns = list(dict.fromkeys(column for row in result.figures.values() for column in row))
    rows = [
        [label, *(_spread(row.get(column)) for column in columns)] for label, row in result.figures.items()
    ]
    return f"### {name}\n\n{result.method}\n\n{_table(['', *columns], rows)}\n"


def summary(results: dict[str, Result]) -> str:
    rows = [
        [f"`{name}`", target.claim, f"{target.limit:g}", _spread(target.values), target.verdict]
        for name, result in results.items()
        for target in result.targets
    ]
    table = _table(["Scenario", "Figure", "At most", "Measured", "Verdict"], rows)
    settings = "\n".join(dict.fromkeys(result.setting for result in results.values()))
    return f"### Targets\n\n{table}\n\nEach figure is the median of its rounds, with their range.\n{settings}"


def number(value: float) -> str:
    decimals = sum(0 < abs(value) < bound for bound in (100, 10, 0.1))
    return f"{value:,.{decimals}f}"


def _spread(values: list[float] | None) -> str:
    if not values:
        return ""
    low, high = number(min(values)), number(max(values))
    return low if low == high else f"{number(median(values))} ({low} to {high})"


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
