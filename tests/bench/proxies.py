"""What is compared, and how each is installed and started."""

import json
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from tests.bench.chats import CHAT, MODEL, TOKENIZE, TOKENIZER
from tests.bench.client import KEY
from tests.bench.process import CACHE, ROOT, free_port

VERSIONS = {"smg": "1.13.0", "vllm-router": "0.1.17", "litellm": "1.108.22"}
_EXTRAS = {"litellm": "[proxy]"}
_LITELLM_SWITCHES = (
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
)


@dataclass(frozen=True)
class Proxy:
    name: str
    command: Callable[[int, str], list]
    """From its port and the backend's URL."""
    env: dict[str, str] = field(default_factory=dict)
    counts: bool = False
    share: float = 1
    """Of the rates and stream lengths, for one that could not keep up. Concurrency is never scaled."""
    path: str = CHAT
    """It is ready when this answers."""
    source: Path = ROOT
    """Its working folder, from which Python imports the `gateway` package."""

    @property
    def is_gateway(self) -> bool:
        return self.name.startswith("gateway")


def gateway(variant: str = "", counts: bool = False, key: dict | None = None, collector: str = "") -> Proxy:
    def command(port: int, backend: str) -> list:
        config = {
            "server": {"port": port, "access_log": False},
            "backends": {"engine": {"type": "vllm", "url": backend}},
            "models": {MODEL: {"targets": ["engine"], "tokenizer": TOKENIZER if counts else None}},
            "keys": {} if key is None else {"team": {"key": KEY, **key}},
        }
        return [sys.executable, "-m", "gateway", "serve", "--config", write(f"gateway {variant}", config)]

    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector} if collector else {}
    return Proxy(f"gateway {variant}".strip(), command, env, counts)


def indexing(replicas: list[str]) -> tuple[Proxy, Proxy]:
    """The gateway and SMG, each keeping an index of what these replicas have cached."""

    def command(port: int, backend: str) -> list:
        backends = {f"replica-{number}": {"type": "vllm", "url": url} for number, url in enumerate(replicas)}
        model = {"targets": list(backends), "tokenizer": TOKENIZER, "balance": "tokens"}
        config = {
            "server": {"port": port, "access_log": False},
            "backends": backends,
            "models": {MODEL: model},
        }
        return [sys.executable, "-m", "gateway", "serve", "--config", write("gateway indexing", config)]

    cache_aware = Proxy("smg", lambda port, backend: smg(port, *replicas, policy="cache_aware"))
    return Proxy("gateway indexing", command, counts=True), cache_aware


def tokenizing(folder: Path) -> Proxy:
    def command(port: int, backend: str) -> list:
        config = {
            "server": {"port": port, "access_log": False},
            "models": {MODEL: {"tokenizer": str(folder)}},
        }
        return [sys.executable, "-m", "gateway", "serve", "--config", write("gateway tokenizing", config)]

    return Proxy("gateway", command, path=TOKENIZE)


def vllm_render(executable: Path, folder: Path) -> Proxy:
    def command(port: int, backend: str) -> list:
        options = f"--served-model-name {MODEL} --max-tokenize-tokens 1000000 --uvicorn-log-level warning"
        return [executable, "launch", "render", folder, *_address(port), *options.split()]

    env = {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1", "VLLM_TARGET_DEVICE": "cpu"}
    return Proxy("vllm", command, env | {"CUDA_VISIBLE_DEVICES": ""}, path=TOKENIZE)


def vllm_version(executable: Path) -> str:
    found = executable.parents[1].glob("lib/*/site-packages/vllm-*.dist-info")
    return next((path.stem.removeprefix("vllm-") for path in found), "of an unknown version")


def smg(port: int, *backends: str, policy: str = "round_robin") -> list:
    quiet = ["--log-level", "warn", "--disable-tokenizer-autoload"]
    return [_installed("smg"), "launch", *_router(port, backends, policy), *quiet]


def vllm_router(port: int, *backends: str, policy: str = "round_robin") -> list:
    return [_installed("vllm-router"), *_router(port, backends, policy), "--log-level", "warning"]


def _router(port: int, backends: tuple[str, ...], policy: str) -> list:
    """Their default policy indexes every prompt, and the gateway's does not. So the cheapest is compared."""
    metrics = ["--prometheus-host", "127.0.0.1", "--prometheus-port", free_port()]
    return [*_address(port), *metrics, "--worker-urls", *backends, "--policy", policy]


def _litellm(port: int, backend: str) -> list:
    target = {"model": f"openai/{MODEL}", "api_base": f"{backend}/v1", "api_key": "none"}
    config = {
        "model_list": [{"model_name": MODEL, "litellm_params": target}],
        "litellm_settings": {"telemetry": False},
        "general_settings": {"master_key": KEY},
    }
    return [_installed("litellm"), *_address(port), "--config", write("litellm", config)]


def _address(port: int) -> list:
    return ["--host", "127.0.0.1", "--port", port]


def write(name: str, config: dict) -> Path:
    path = CACHE / "run" / f"{name.strip().replace(' ', '-')}.yaml"
    path.write_text(json.dumps(config, indent=2))
    return path


def _installed(name: str) -> Path:
    """The peer's executable, in an environment of its own."""
    folder, requirement = (
        CACHE / f"{name}-{VERSIONS[name]}",
        f"{name}{_EXTRAS.get(name, '')}=={VERSIONS[name]}",
    )
    if not (folder / "complete").exists():
        print(f"Installing {requirement}", file=sys.stderr)
        shutil.rmtree(folder, ignore_errors=True)
        if shutil.which("uv"):
            steps = [
                ["uv", "venv", "-p", sys.executable, folder],
                ["uv", "pip", "install", "-p", folder, requirement],
            ]
        else:
            steps = [[sys.executable, "-m", "venv", folder], [folder / "bin/pip", "install", requirement]]
        for step in steps:
            subprocess.run(step, check=True, stdout=sys.stderr)
        (folder / "complete").touch()
    return folder / "bin" / name


GATEWAY = gateway()
COUNTING = gateway("counting", counts=True)
SMG = Proxy("smg", smg)
VLLM_ROUTER = Proxy("vllm-router", vllm_router)
BARE = Proxy(
    "bare-aiohttp", lambda port, backend: [sys.executable, "-m", "tests.bench.bare_proxy", port, backend]
)
LITELLM = Proxy(
    "litellm",
    _litellm,
    {"LITELLM_LOG": "ERROR", "LITELLM_MODE": "PRODUCTION"}
    | {f"LITELLM_LOCAL_{name}": "True" for name in _LITELLM_SWITCHES},
    share=0.05,
)
PEERS = (SMG, VLLM_ROUTER, BARE, LITELLM)
