"""Endpoints by method and path."""

from gateway.endpoints.base import Endpoint
from gateway.endpoints.count import COUNT_MESSAGES, COUNT_RESPONSES
from gateway.endpoints.generation import CHAT, COMPLETIONS, EMBEDDINGS, MESSAGES, RESPONSES
from gateway.endpoints.inspection import PLAYGROUND_TOKENS
from gateway.endpoints.render import RENDER_CHAT, RENDER_COMPLETION
from gateway.endpoints.tokenize import DETOKENIZE, TOKENIZE, TOKENIZER_INFO

_POSTED: list[Endpoint] = [
    *(CHAT, COMPLETIONS, EMBEDDINGS, MESSAGES, RESPONSES),
    *(TOKENIZE, DETOKENIZE, RENDER_CHAT, RENDER_COMPLETION, COUNT_MESSAGES, COUNT_RESPONSES),
    PLAYGROUND_TOKENS,
]

ENDPOINTS: dict[tuple[str, str], Endpoint] = {
    **{("POST", endpoint.path): endpoint for endpoint in _POSTED},
    ("POST", "/v1/tokenize"): TOKENIZE,
    ("POST", "/v1/detokenize"): DETOKENIZE,
    ("GET", TOKENIZER_INFO.path): TOKENIZER_INFO,
}
