"""Follows a guide as its reader would, in one shell, and holds it to the output that it shows."""

import asyncio
import contextlib
import os
import re
import signal
import sys
from pathlib import Path

import yaml

from tests.support.backend import free_port
from tests.support.gateway import eventually
from tests.support.needs import ROOT

GUIDES = {
    "start.md": "minimal.yaml",
    "vllm-fleet.md": "vllm-fleet.yaml",
    "cloud-fallback.md": "fallback.yaml",
    "team-budgets.md": "company.yaml",
    "coding-agents.md": "coding-agents.yaml",
    "troubleshooting.md": "troubleshooting.yaml",
}
"""Each guide's file in config/."""

_SERVES = re.compile(r"gateway serve .*&$", re.MULTILINE)
_READY = "until curl -sf localhost:8080/ready > /dev/null; do kill -0 $!; sleep 0.05; done"


def blocks_of(page):
    """Each fenced block's language and text."""
    return re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


class Guide:
    """`swaps` replaces texts in the guide and its file, so that every address is one of the test's own."""

    def __init__(self, page, folder, swaps):
        file = GUIDES[page]
        self.folder, self.file, self.port = folder, folder / "config" / file, free_port()
        self._swaps = swaps | {
            "gateway serve": f"gateway serve --port {self.port}",
            "localhost:8080": f"localhost:{self.port}",
            "127.0.0.1:8001": f"127.0.0.1:{free_port()}",
        }
        self.blocks = [(language, self._swapped(text)) for language, text in blocks_of(f"docs/{page}")]
        self.file.parent.mkdir()
        self.file.write_text(self._swapped((ROOT / "config" / file).read_text()))
        for backend in yaml.safe_load(self.file.read_text())["backends"].values():
            assert "url" in backend or backend["type"] == "embedded", "it would call a real provider"
        (folder / ".venv").symlink_to(sys.prefix)

    def variations(self):
        """The file with each later YAML block merged in. The first block must be the file itself."""
        first, *later = (yaml.safe_load(text) for language, text in self.blocks if language == "yaml")
        assert first == yaml.safe_load(self.file.read_text())
        return [_merged(first, each) for each in later]

    async def follow(self, env=None, preamble=""):
        """Runs the `sh` blocks. The lines of a `text` block must be in the output of the one before it."""
        script, shown = ["set -eo pipefail", preamble], []
        for language, text in self.blocks:
            if language == "sh":
                ready = self._swapped(_READY) if _SERVES.search(text) else ""
                script.append(f"{{\n{text}{ready}\n}} >> {len(shown)}.out 2>&1")
                shown.append("")
            elif language == "text":
                shown[-1] = text
        status = await self._run("\n".join(script), env or {})
        outputs = [path.read_text() for n in range(len(shown)) if (path := self.folder / f"{n}.out").exists()]
        assert status == 0, "\n".join(outputs)
        for expected, output in zip(shown, outputs, strict=True):
            for line in expected.splitlines():
                pattern = ".*".join(map(re.escape, " ".join(line.split()).split("...")))
                assert re.search(pattern, re.sub(r"[ \t]+", " ", output)), f"{line}\nis not in\n{output}"
        return outputs

    async def _run(self, script, env):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        env = {**os.environ, "PATH": path, "PYTHONPATH": str(ROOT), "HF_HUB_OFFLINE": "1", **env}
        env.pop("PYTHONDONTWRITEBYTECODE", None)  # Or else each command would compile the gateway again.
        shell = await asyncio.create_subprocess_exec(
            "bash", "-c", script, cwd=self.folder, env=env, start_new_session=True
        )
        try:
            await eventually(lambda: shell.returncode is not None, 100)
            return shell.returncode
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)  # A gateway that a failed guide left running.

    def _swapped(self, text):
        for old, new in self._swaps.items():
            text = text.replace(old, new)
        return text


def _merged(base, changes):
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {key: _merged(base.get(key), value) for key, value in changes.items()}
