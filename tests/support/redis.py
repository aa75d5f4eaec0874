"""A real Redis or Valkey on a free port, which a test can stop, freeze and restart."""

import contextlib
import shutil
import signal
import subprocess
import time

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.support.backend import free_port
from tests.support.needs import missing

PASSWORD = "store-secret-51a7"


class RedisServer:
    """Keeps nothing on disk, so it restarts empty."""

    def __init__(self, folder):
        self.program = shutil.which("redis-server") or shutil.which("valkey-server")
        if self.program is None:
            missing("neither redis-server nor valkey-server is on PATH")
        self.folder, self.port = folder, free_port()
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{self.port}/0"
        self.client = redis.Redis("127.0.0.1", self.port, password=PASSWORD, retry=Retry(NoBackoff(), 1))

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        options = ["--bind", "127.0.0.1", "--port", str(self.port), "--requirepass", PASSWORD, "--save", ""]
        self.process = subprocess.Popen([self.program, *options], cwd=self.folder, stdout=subprocess.DEVNULL)
        deadline = time.monotonic() + 30
        while True:
            assert self.process.poll() is None and time.monotonic() < deadline, "the store did not start"
            with contextlib.suppress(redis.ConnectionError):
                self.client.ping()
                return
            time.sleep(0.01)

    def stop(self):
        self.client.close()
        self.process.kill()
        self.process.wait()

    @contextlib.contextmanager
    def frozen(self):
        """Connections open and nothing is answered. What was sent meanwhile is run afterwards."""
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def keys(self, pattern):
        return sorted(key.decode() for key in self.client.keys(pattern))

    def holds_reservations(self):
        return bool(self.keys("gateway:v1:*:held"))

    def script_calls(self):
        stats = self.client.info("commandstats")
        return sum(stats.get(f"cmdstat_{name}", {}).get("calls", 0) for name in ("eval", "evalsha"))
