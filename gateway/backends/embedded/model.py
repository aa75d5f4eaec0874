"""The built-in model: fetched and converted once, and then kept in the user's cache folder."""

import json
import os
import shutil
import sys
from pathlib import Path

from gateway.core.errors import SetupError

NAME = "smollm2"
HUB_ID = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONTEXT_WINDOW = 8192
COMPUTE_TYPE = "int8"
"""Twice the speed of float32 in a quarter of the memory, for about 3% more perplexity."""


def cache_folder() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "token-gateway" / f"smollm2-135m-instruct-{COMPUTE_TYPE}"


def prepare() -> Path:
    """The folder of the converted model. It is renamed into place once it is complete."""
    from filelock import FileLock

    folder = cache_folder()
    if folder.is_dir():
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        _say(f"Preparing the embedded model in {folder}. This happens once.")
        with FileLock(folder.with_suffix(".lock")):
            if not folder.is_dir():
                _build(folder)
    except OSError as error:
        cause = f"{error.strerror or error}. XDG_CACHE_HOME chooses another place"
        raise SetupError(f"The embedded model cannot be written to {folder}: {cause}.") from error
    return folder


def _build(folder: Path) -> None:
    from gateway.backends.embedded.conversion import convert

    partial = folder.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    _say(f"Downloading {HUB_ID} (270 MB) ...")
    config, weights = _download("config.json"), _download("model.safetensors")
    _say("Converting it for CTranslate2 ...")
    convert(json.loads(config.read_bytes()), weights, partial)
    partial.rename(folder)


def _download(file: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(HUB_ID, file))
    except Exception as error:  # Its text is left out, as it can hold a signed URL.
        raise SetupError(
            f"The embedded model {HUB_ID} could not be downloaded ({type(error).__name__}). "
            "Its first run needs to reach huggingface.co, without HF_HUB_OFFLINE."
        ) from error


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
