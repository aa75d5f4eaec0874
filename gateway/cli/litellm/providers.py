"""LiteLLM's provider prefixes, and the backend type that serves each. To add one, add a row."""

import re
from typing import NamedTuple


class Provider(NamedTuple):
    type: str
    variables: str
    """Where the file gives none, LiteLLM reads this name's `_API_KEY` and `_API_BASE`."""
    url: str | None = None
    """Its address, if that is not the type's default."""
    is_self_hosted: bool = False
    """It has an address of the user's own, and may need no key."""
    path: str = ""
    """What LiteLLM adds to `api_base`, and the gateway does not."""


_OLLAMA = Provider("ollama", "OLLAMA", "http://localhost:11434", is_self_hosted=True)
_OPENAI = Provider("openai", "OPENAI")
_AZURE = Provider("azure", "AZURE", is_self_hosted=True)
_VERTEX = Provider("vertex", "VERTEXAI")
_COHERE = Provider("openai", "COHERE", "https://api.cohere.ai/compatibility/v1", path="/compatibility/v1")

COHERE_RERANK = Provider("openai", "COHERE", "https://api.cohere.com/v2", path="/v2")
CLAUDE_ON_AZURE = Provider("anthropic", "AZURE_AI", is_self_hosted=True, path="/anthropic")
FOUNDRY = Provider("azure", "AZURE_AI", is_self_hosted=True)
AZURE_SERVERLESS = Provider("openai", "AZURE_AI", is_self_hosted=True)

PROVIDERS = {
    **dict.fromkeys(("openai", "custom_openai", "text-completion-openai"), _OPENAI),
    **dict.fromkeys(("azure", "azure_text"), _AZURE),
    **dict.fromkeys(("vertex_ai", "vertex_ai_beta"), _VERTEX),
    **dict.fromkeys(("ollama", "ollama_chat"), _OLLAMA),
    **dict.fromkeys(("cohere", "cohere_chat"), _COHERE),
    "azure_ai": FOUNDRY,
    "anthropic": Provider("anthropic", "ANTHROPIC"),
    "gemini": Provider("gemini", "GEMINI"),
    "bedrock": Provider("bedrock", "AWS"),
    "hosted_vllm": Provider("vllm", "HOSTED_VLLM", is_self_hosted=True),
    "groq": Provider("groq", "GROQ"),
    "mistral": Provider("mistral", "MISTRAL"),
    "codestral": Provider("mistral", "CODESTRAL", "https://codestral.mistral.ai/v1"),
    "deepseek": Provider("deepseek", "DEEPSEEK"),
    "xai": Provider("xai", "XAI"),
    "openrouter": Provider("openrouter", "OPENROUTER"),
    "together_ai": Provider("together", "TOGETHERAI"),
    "fireworks_ai": Provider("fireworks", "FIREWORKS_AI"),
    "cerebras": Provider("cerebras", "CEREBRAS"),
    "moonshot": Provider("moonshot", "MOONSHOT"),
    "jina_ai": Provider("openai", "JINA_AI", "https://api.jina.ai/v1"),
    "deepinfra": Provider("openai", "DEEPINFRA", "https://api.deepinfra.com/v1/openai"),
    "nebius": Provider("openai", "NEBIUS", "https://api.studio.nebius.ai/v1"),
    "nvidia_nim": Provider("openai", "NVIDIA_NIM", "https://integrate.api.nvidia.com/v1"),
    "sambanova": Provider("openai", "SAMBANOVA", "https://api.sambanova.ai/v1"),
    "dashscope": Provider("openai", "DASHSCOPE", "https://dashscope.aliyuncs.com/compatible-mode/v1"),
    "featherless_ai": Provider("openai", "FEATHERLESS_AI", "https://api.featherless.ai/v1"),
    "hyperbolic": Provider("openai", "HYPERBOLIC", "https://api.hyperbolic.xyz/v1"),
    "nscale": Provider("openai", "NSCALE", "https://inference.api.nscale.com/v1"),
    "ovhcloud": Provider("openai", "OVHCLOUD", "https://oai.endpoints.kepler.ai.cloud.ovh.net/v1"),
    "vercel_ai_gateway": Provider("openai", "VERCEL_AI_GATEWAY", "https://ai-gateway.vercel.sh/v1"),
    "zai": Provider("openai", "ZAI", "https://api.z.ai/api/paas/v4"),
    "databricks": Provider("openai", "DATABRICKS", is_self_hosted=True),
    "llamafile": Provider("openai", "LLAMAFILE", "http://127.0.0.1:8080/v1", is_self_hosted=True),
    "lm_studio": Provider("openai", "LM_STUDIO", is_self_hosted=True),
    "openai_like": Provider("openai", "OPENAI_LIKE", is_self_hosted=True),
    "litellm_proxy": Provider("openai", "LITELLM_PROXY", is_self_hosted=True),
}

_IMPLIED_PREFIXES = {
    "openai": r"gpt-|chatgpt-|o\d|ft:|text-embedding-(3|ada)|whisper-1|tts-1|dall-e|(omni|text)-moderation",
    "anthropic": r"claude-",
    "vertex_ai": r"gemini-",
    "bedrock": r"(\w+\.)?(anthropic|amazon|meta|mistral|cohere)\.",
    "cohere": r"command|(rerank|embed)-(english|multilingual|v\d)",
}


def implied_prefix(model: str) -> str | None:
    """LiteLLM knows the provider of well-known models that are written without one."""
    return next((prefix for prefix, start in _IMPLIED_PREFIXES.items() if re.match(start, model)), None)
