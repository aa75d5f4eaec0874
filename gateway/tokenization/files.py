"""A model's files: finding its vocabulary, and reading the settings around that."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gateway.config.tokenizer_names import looks_like_hub_id
from gateway.core.errors import SetupError
from gateway.tokenization.gguf.metadata import MAGIC
from gateway.tokenization.styles import Engine

_TEMPLATE_FOLDER = "additional_chat_templates"
_MISTRAL_FILES = ["tekken.json", "tokenizer.model.v*"]
_VOCABULARY_FILES = ["tokenizer.json", *_MISTRAL_FILES]
_FILES = [
    *_VOCABULARY_FILES,
    "params.json",
    "preprocessor_config.json",
    "processor_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "config.json",
    "generation_config.json",
    "chat_template.jinja",
    "chat_template.json",
    f"{_TEMPLATE_FOLDER}/*.jinja",
]


@dataclass(frozen=True, slots=True)
class Settings:
    tokenizer: dict[str, Any]
    """tokenizer_config.json, completed from the older special_tokens_map.json."""
    model: dict[str, Any] = field(default_factory=dict)
    generation: dict[str, Any] = field(default_factory=dict)
    templates: dict[str, str] = field(default_factory=dict)
    """Chat templates by name. The usual one is `default`."""
    processor: dict[str, Any] = field(default_factory=dict)
    """The settings of the processor and of its image processor, together."""

    @property
    def tokenizer_class(self) -> str:
        declared = self.tokenizer.get("tokenizer_class") or self.model.get("tokenizer_class")
        return str(declared or "").removesuffix("Fast")

    @property
    def model_type(self) -> str:
        return str(self.model.get("model_type") or "")

    @property
    def architecture(self) -> str:
        names = self.model.get("architectures")
        return str(names[0]) if isinstance(names, list) and names else ""


def is_hub_id(source: str) -> bool:
    return looks_like_hub_id(source) and not Path(source).exists()


def find_local(source: str) -> Path:
    path = Path(source)
    if not path.exists():
        raise SetupError("there is no such file or folder")
    file = _first(path, _VOCABULARY_FILES) if path.is_dir() else path
    if file is None or not file.is_file():
        advice = ". Name its GGUF file" if any(path.glob("*.gguf")) else ""
        raise SetupError(f"it has no tokenizer.json{advice}")
    return file


def is_gguf(file: Path) -> bool:
    """By its content, since Ollama's files have no suffix."""
    try:
        with file.open("rb") as opened:
            return opened.read(len(MAGIC)) == MAGIC or file.suffix.lower() == ".gguf"
    except OSError as error:
        raise SetupError(f"{file} cannot be read: {error.strerror}") from error


def mistral_file(file: Path, engine: Engine, has_template: bool) -> Path | None:
    """The file in Mistral's own format that the engine loads in place of tokenizer.json, if it does."""
    folder = file.parent
    if any(map(file.match, _MISTRAL_FILES)):
        return file
    if has_template or engine == "llamacpp" or file.suffix != ".json":
        return None
    if engine == "sglang":
        return _first(folder, ["tekken.json"])
    # vLLM looks for Mistral's own weights. They are never downloaded, but always come with a params.json.
    has_weights = _first(folder, ["consolidated*.safetensors", "params.json"])
    return _first(folder, _MISTRAL_FILES) if has_weights else None


def _first(folder: Path, patterns: list[str]) -> Path | None:
    """The file of the first pattern that has any. Of several versions, it is the latest."""
    return next((path for pattern in patterns for path in sorted(folder.glob(pattern), reverse=True)), None)


def download(repo_id: str) -> Path:
    """Fetch the small files of a hub model, or find them in the cache when the hub is out of reach."""
    from huggingface_hub import constants, errors, snapshot_download, try_to_load_from_cache
    from huggingface_hub.utils.tqdm import disable_progress_bars

    try:
        with disable_progress_bars():
            folder = snapshot_download(repo_id, allow_patterns=_FILES)
    except Exception as error:  # The hub's client also raises the errors of its HTTP library.
        for name in ("tokenizer.json", "tekken.json"):
            if isinstance(cached := try_to_load_from_cache(repo_id, name), str):
                return Path(cached)
        if constants.HF_HUB_OFFLINE:
            cause = "it is not in the cache, and HF_HUB_OFFLINE is set"
        elif isinstance(error, errors.GatedRepoError):
            cause = "the model is gated. Accept its terms on the Hugging Face hub and set HF_TOKEN"
        elif isinstance(error, errors.RepositoryNotFoundError):
            cause = "no folder or Hugging Face model has this name. A private model needs HF_TOKEN"
        else:
            cause = f"it is not in the cache, and the Hugging Face hub failed ({_describe(error)})"
        raise SetupError(cause) from error
    return find_local(str(folder))


def _describe(error: BaseException) -> str:
    """Only the status or the kind of error: its text can hold a signed URL or a proxy's password."""
    cause = error.__cause__ or error
    response = getattr(error, "response", getattr(cause, "response", None))
    return type(cause).__name__ if response is None else f"status {response.status_code}"


def fingerprint(file: Path) -> tuple[tuple[Path, int, int], ...]:
    """A value that changes when any file of this tokenizer does."""
    paths = [file, *(path for pattern in _FILES for path in sorted(file.parent.glob(pattern)))]
    return tuple((path, path.stat().st_mtime_ns, path.stat().st_size) for path in dict.fromkeys(paths))


def read_settings(folder: Path) -> Settings:
    config = _read_json(folder / "tokenizer_config.json")
    if "added_tokens_decoder" not in config:
        config |= _read_json(folder / "special_tokens_map.json")
    model, generation = _read_json(folder / "config.json"), _read_json(folder / "generation_config.json")
    return Settings(config, model, generation, _read_templates(folder, config), _read_processor(folder))


def _read_processor(folder: Path) -> dict[str, Any]:
    """Damaged files only make images estimates, since text has no need of them."""
    try:
        processor = _read_json(folder / "processor_config.json")
        return {
            **(processor.get("image_processor") or _read_json(folder / "preprocessor_config.json")),
            **processor,
        }
    except (SetupError, TypeError):
        return {}


def _read_templates(folder: Path, config: dict[str, Any]) -> dict[str, str]:
    files = {path.stem: path for path in sorted(folder.glob(f"{_TEMPLATE_FOLDER}/*.jinja"))}
    if (default := folder / "chat_template.jinja").exists():
        files["default"] = default
    if files:
        return {name: read_text(path) for name, path in files.items()}
    # A multimodal model's processor keeps its template in a file of its own, which vLLM prefers.
    inline = _read_json(folder / "chat_template.json").get("chat_template") or config.get("chat_template")
    if isinstance(inline, list):
        return {entry["name"]: entry["template"] for entry in inline}
    return {"default": inline} if isinstance(inline, str) else dict(inline or {})


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8")
    except OSError as error:
        raise SetupError(f"{path} cannot be read: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise SetupError(f"{path} is not UTF-8 text") from error


def _read_json(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {}
    try:
        value = json.loads(read_text(path))
    except ValueError as error:
        raise SetupError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(value, dict):
        raise SetupError(f"{path} does not hold a JSON object")
    return value
