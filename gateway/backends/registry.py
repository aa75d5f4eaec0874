"""Backend types by name. An adapter is imported only when the configuration uses it."""

from pkgutil import resolve_name

from gateway.backends.base import Backend
from gateway.config.schema import BackendSettings
from gateway.config.vendors import VENDORS
from gateway.wire.http import HttpClient

_ADAPTERS = {
    "openai": "openai:OpenAI",
    **dict.fromkeys(VENDORS, "vendor:Vendor"),
    "vllm": "vllm:Vllm",
    "sglang": "sglang:Sglang",
    "llamacpp": "llamacpp:LlamaCpp",
    "ollama": "ollama:Ollama",
    "azure": "azure:Azure",
    "anthropic": "anthropic:Anthropic",
    "gemini": "gemini:Gemini",
    "vertex": "vertex:GeminiOnVertex",
    "bedrock": "bedrock:Converse",
    "embedded": "embedded:Embedded",
}
_CLAUDE_ADAPTERS = {"vertex": "vertex:ClaudeOnVertex", "bedrock": "bedrock:ClaudeOnBedrock"}


def create_backend(name: str, settings: BackendSettings, http: HttpClient) -> Backend:
    adapters = _CLAUDE_ADAPTERS if getattr(settings, "api", None) == "anthropic" else _ADAPTERS
    backend: Backend = resolve_name(f"gateway.backends.{adapters[settings.type]}")(name, settings, http)
    return backend
