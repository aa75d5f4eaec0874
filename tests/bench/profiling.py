"""Recording a gateway with py-spy."""

import contextlib
import shutil
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from tests.bench.client import Failure
from tests.bench.process import CACHE, LOAD_CORE, Process

_LINES = 20
_IDLE = ("_worker (concurrent", "LogWriter._write_queued")
"""py-spy takes a thread that waits on a queue for a busy one."""


@contextlib.contextmanager
def profiled(process: Process, name: str) -> Iterator[None]:
    """Saves collapsed stacks, which speedscope and flamegraph.pl read, and prints the busiest functions."""
    spy = shutil.which("py-spy", path=Path(sys.executable).parent) or shutil.which("py-spy")
    if spy is None:
        raise Failure("--profile needs py-spy: pip install py-spy")
    path = CACHE / "run" / f"{name}.stacks"
    path.unlink(missing_ok=True)
    options = ["--format", "raw", "--rate", 250, "--function"]
    command = [spy, "record", "--pid", process.pid, "--output", path, *options]
    with Process(command, {}, path.with_suffix(".py-spy.log"), LOAD_CORE) as recorder:
        yield
        recorder.interrupt()
    if not path.exists():
        raise Failure(f"py-spy recorded nothing. See {recorder.log}")
    print(_summary(path), file=sys.stderr)


def _summary(path: Path) -> str:
    own, within = Counter(), Counter()
    for line in path.read_text().splitlines():
        stack, _, samples = line.rpartition(" ")
        frames = stack.split(";")
        if frames[-1].startswith(_IDLE):
            continue
        own[frames[-1]] += int(samples)
        within.update(dict.fromkeys(frames, int(samples)))
    total = own.total()
    rows = [
        f"{count / total:6.1%} {within[frame] / total:6.1%}  {frame}"
        for frame, count in own.most_common(_LINES)
    ]
    return "\n".join([f"{path}: {total} samples", "  self  total", *rows, ""])
