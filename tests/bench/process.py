"""A process tree on a core of its own, and what it costs. Linux only."""

import contextlib
import os
import signal
import socket
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
CACHE = ROOT / ".cache/bench"
CORES = sorted(os.sched_getaffinity(0))
LOAD_CORE, PROXY_CORE = CORES[0], CORES[-1]

_INHERITED = ("PATH", "HOME", "LANG", "LD_LIBRARY_PATH", "HF_HOME", "HF_HUB_CACHE", "XDG_CACHE_HOME")
_NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
}


class Process:
    """Use with `with`. The kernel ends it if the benchmark itself is killed."""

    def __init__(
        self, command: list, env: dict[str, str], log: Path, core: int = PROXY_CORE, cwd: Path = ROOT
    ) -> None:
        inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        self.log = log
        with log.open("wb") as output:
            self._popen = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", "taskset", "-c", str(core), *map(str, command)],
                env=inherited | _NO_TELEMETRY | env,
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.pid = self._popen.pid

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *_) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        self._popen.wait()

    def is_running(self) -> bool:
        return self._popen.poll() is None

    def interrupt(self) -> None:
        self._popen.send_signal(signal.SIGINT)
        self._popen.wait(30)

    def cpu(self) -> float:
        """Microseconds, user and system, of every thread that the tree has or had."""
        total = 0.0
        for pid, stat in self._tree():
            total += time.clock_gettime_ns(~pid << 3 | 2) / 1e3  # What clock_getcpuclockid(3) gives.
            total += (int(stat[13]) + int(stat[14])) * 1e6 / os.sysconf("SC_CLK_TCK")  # Children that ended.
        return total

    def main_thread_cpu(self) -> float:
        """Microseconds of the first process's first thread, where a gateway runs its event loop."""
        return int(Path(f"/proc/{self.pid}/schedstat").read_text().split()[0]) / 1e3

    def memory(self) -> float:
        """Resident megabytes."""
        rollups = [Path(f"/proc/{pid}/smaps_rollup").read_text() for pid, _ in self._tree()]
        return sum(int(rollup.partition("Rss:")[2].split()[0]) for rollup in rollups) / 1024

    def peak_memory(self) -> float:
        """The most resident megabytes that its first process has had."""
        return int(Path(f"/proc/{self.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024

    def _tree(self) -> list[tuple[int, list[str]]]:
        """Each process of the session, with the fields of its `stat` that follow its name."""
        found = []
        for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):
            with contextlib.suppress(OSError):
                if os.getsid(pid) == self.pid:
                    found.append((pid, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()))
        return [(pid, stat) for pid, stat in found if stat[0] != "Z"]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
