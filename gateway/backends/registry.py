"""Backend types by name. An adapter is imported only when the configuration uses it."""

from pkgutil import resolve_name

from gateway.backends.base import Backend
from gateway.config.schema import BackendSettings
from gateway.wire.http import HttpClient

_ADAPTERS = {
    "openai": "openai:OpenAI",
    "vllm": "vllm:Vllm",
    "sglang": "sglang:Sglang",
    "llamacpp": "llamacpp:LlamaCpp",
    "ollama": "ollama:Ollama",
    "azure": "azure:Azure",
    "anthropic": "anthropic:Anthropic",
    "gemini": "gemini:Gemini",
    "vertex": "vertex:create",
    "bedrock": "bedrock:create",
    "embedded": "embedded:Embedded",
}


def create_backend(name: str, settings: BackendSettings, http: HttpClient) -> Backend:
    adapter = resolve_name(f"gateway.backends.{_ADAPTERS[settings.type]}")
    backend: Backend = adapter(name, settings, http)
    return backend
