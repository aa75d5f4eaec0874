"""One adapter of each kind. Nothing is sent: they have no HTTP client."""

from gateway.backends.registry import create_backend
from gateway.config.loading import build_config
from gateway.endpoints import generation
from gateway.wire.json_object import JsonObject
from tests.fuzz.mutation import encode
from tests.support.providers import FAMILIES

ENDPOINTS = {
    "chat": generation.CHAT,
    "messages": generation.MESSAGES,
    "responses": generation.RESPONSES,
    "completions": generation.COMPLETIONS,
    "embeddings": generation.EMBEDDINGS,
}


def _backend(settings):
    backends = {"b": {**settings, "url": "http://backend.invalid", "api_key": "sk-fuzzing"}}
    config = build_config({"backends": backends, "models": {"m": {"targets": ["b"]}}})
    return create_backend("b", config.backends["b"], None)


BACKENDS = {name: (_backend(family.settings), family.model) for name, family in FAMILIES.items()} | {
    "sglang": (_backend({"type": "sglang"}), "llama"),
    "llamacpp": (_backend({"type": "llamacpp"}), "llama"),
    "bedrock-nova": (_backend(FAMILIES["bedrock"].settings), "amazon.nova-pro-v1:0"),
}


def request_of(api, body):
    return ENDPOINTS[api].parse(JsonObject.parse(encode(body)))


def payload_of(name, request):
    backend, model = BACKENDS[name]
    return backend.encode(request, model)
