"""Real llama.cpp and Ollama servers, from the folder that `.ci/install-engines` fills."""

import contextlib
import os
import subprocess
import time
import urllib.request

from tests.support.backend import free_port
from tests.support.needs import ROOT, missing

ENGINES = ROOT / ".cache" / "engines"
LLAMACPP_KEY = "llamacpp-test-key"


@contextlib.contextmanager
def run_llamacpp(*arguments, pre_tokenizer="smollm"):
    port = free_port()
    command = [
        *[ENGINES / "llamacpp/bin/llama-server", "-m", ENGINES / "model.gguf", "-a", "smollm2"],
        *["--host", "127.0.0.1", "--port", str(port), "-c", "2048", "-np", "2", "--kv-unified", "-t", "1"],
        *["--offline", "--no-ui", "--api-key", LLAMACPP_KEY],
        # Ollama's converter names the wrong pre-tokenizer, which changes most tokenizations.
        *["--override-kv", f"tokenizer.ggml.pre=str:{pre_tokenizer}", *arguments],
    ]
    with _running(command, {}, f"http://127.0.0.1:{port}", "/health") as url:
        yield url


@contextlib.contextmanager
def run_reranker(model):
    port = free_port()
    command = [ENGINES / "llamacpp/bin/llama-server", "-m", model, "--reranking", "--offline", "--no-ui"]
    command += ["--host", "127.0.0.1", "--port", str(port), "-t", "1"]
    with _running(command, {}, f"http://127.0.0.1:{port}", "/health") as url:
        yield url


@contextlib.contextmanager
def run_ollama():
    host = f"127.0.0.1:{free_port()}"
    env = {
        "HOME": str(ENGINES / "ollama-home"),
        "OLLAMA_HOST": host,
        "OLLAMA_NO_CLOUD": "1",
        "OLLAMA_NOPRUNE": "1",
        "OLLAMA_CONTEXT_LENGTH": "2048",
    }
    with _running([ENGINES / "ollama/bin/ollama", "serve"], env, f"http://{host}", "/api/version") as url:
        yield url


@contextlib.contextmanager
def _running(command, env, url, health_path):
    if not (ENGINES / "model.gguf").exists():
        missing("the engines are not installed: run `make engines`")
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env={**os.environ, **env}, **quiet) as process:
        try:
            deadline = time.monotonic() + 90
            while not _answers(url + health_path):
                assert process.poll() is None and time.monotonic() < deadline, f"{command[0]} did not start"
                time.sleep(0.1)
            yield url
        finally:
            process.terminate()
            try:
                process.wait(3)
            except subprocess.TimeoutExpired:
                process.kill()  # llama.cpp never exits if it is asked for its metrics as it stops.


def _answers(url):
    try:
        with urllib.request.urlopen(url, timeout=5):
            return True
    except OSError:
        return False
