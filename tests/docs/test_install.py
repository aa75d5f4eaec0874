"""The wheel holds everything that the gateway needs, away from the checkout."""

import subprocess
import sys
import zipfile

from tests.support.gateway import one_backend
from tests.support.needs import ROOT, missing
from tests.support.openai_backend import says


def build_wheel(folder):
    command = [
        sys.executable,
        "-m",
        "pip",
        "wheel",
        "--quiet",
        "--no-deps",
        "--retries",
        "0",
        "-w",
        folder,
        ROOT,
    ]
    built = subprocess.run(command, capture_output=True, text=True)
    if "No matching distribution found" in built.stderr:
        missing("pip cannot fetch the build backend")
    assert built.returncode == 0, built.stderr
    return next(folder.glob("*.whl"))


def files_of(package):
    paths = (path for path in package.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(package) for path in paths}


async def test_the_wheel_serves_a_chat_and_the_page(tmp_path, backend, gateway_process, monkeypatch):
    site = tmp_path / "site"
    with zipfile.ZipFile(build_wheel(tmp_path)) as wheel:
        wheel.extractall(site)
    assert files_of(site / "gateway") == files_of(ROOT / "gateway")

    monkeypatch.chdir(site)  # `python -m` looks here first.
    running = await gateway_process(one_backend((await backend(says("Hello"))).url))
    assert (await running.chat()).json["choices"][0]["message"]["content"] == "Hello"
    page = await running.get("/ui")
    assert (page.status, page.headers["content-type"].partition(";")[0]) == (200, "text/html")
