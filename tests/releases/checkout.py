"""Runs the gateway of a source tree, which is today's or a release's, as its users would."""

import asyncio
import contextlib
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tests.support.backend import free_port
from tests.support.gateway import GatewayProcess, eventually, write_config


@dataclass(frozen=True)
class Checkout:
    root: Path

    def python(self, *arguments, env=None):
        """Standard output. Python imports `gateway` from the working folder before any installed copy."""
        command = [sys.executable, *map(str, arguments)]
        environment = os.environ | (env or {})
        done = subprocess.run(command, cwd=self.root, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def gateway(self, *arguments, env=None):
        return self.python("-m", "gateway", *arguments, env=env)

    @contextlib.asynccontextmanager
    async def serve(self, config):
        with tempfile.TemporaryDirectory() as folder:
            port, log = free_port(), Path(folder) / "log"
            path = write_config(Path(folder, "gateway.yaml"), config)
            command = [sys.executable, "-m", "gateway", "serve", "--config", path, "--port", str(port)]
            with log.open("wb") as out:
                process = await asyncio.create_subprocess_exec(
                    *command, cwd=self.root, stdout=out, stderr=out
                )
            gateway = GatewayProcess(f"http://127.0.0.1:{port}", process, log, path)
            try:
                await eventually(gateway.is_ready, 100)
                yield gateway
            finally:
                await gateway.close()
