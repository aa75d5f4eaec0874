"""Endpoints by method and path."""

from gateway.endpoints.base import Endpoint
from gateway.endpoints.count import COUNT_MESSAGES, COUNT_RESPONSES
from gateway.endpoints.generation import CHAT, COMPLETIONS, EMBEDDINGS, MESSAGES, RESPONSES
from gateway.endpoints.inspection import PLAYGROUND_TOKENS
from gateway.endpoints.media import MEDIA_ENDPOINTS, RERANK
from gateway.endpoints.render import RENDER_CHAT, RENDER_COMPLETION
from gateway.endpoints.stored_responses import STORED_RESPONSE_ENDPOINTS
from gateway.endpoints.tokenize import DETOKENIZE, TOKENIZE, TOKENIZER_INFO

PREFIXES = ("/v1", "", "/openai", "/openai/v1")
"""A base URL may lack `/v1`, and Azure's clients add `/openai`."""

_PREFIXED: list[Endpoint] = [
    *(CHAT, COMPLETIONS, EMBEDDINGS, MESSAGES, RESPONSES, RERANK, *MEDIA_ENDPOINTS),
    *(TOKENIZE, DETOKENIZE, RENDER_CHAT, RENDER_COMPLETION, COUNT_MESSAGES, COUNT_RESPONSES),
]

ENDPOINTS: dict[tuple[str, str], Endpoint] = {
    **{("POST", prefix + each.path.removeprefix("/v1")): each for prefix in PREFIXES for each in _PREFIXED},
    **{
        ("POST", "/openai/deployments/{model:.+}" + each.path.removeprefix("/v1")): each
        for each in (CHAT, COMPLETIONS, EMBEDDINGS, *MEDIA_ENDPOINTS)
    },
    **{
        (each.method, prefix + each.path.removeprefix("/v1")): each
        for prefix in PREFIXES
        for each in STORED_RESPONSE_ENDPOINTS
    },
    ("POST", "/v2/rerank"): RERANK,
    ("POST", PLAYGROUND_TOKENS.path): PLAYGROUND_TOKENS,
    ("GET", TOKENIZER_INFO.path): TOKENIZER_INFO,
}
