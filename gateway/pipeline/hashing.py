"""A request's prompt as hashes, for `balance: tokens`: of its ids if there are any, or else of its text."""

from gateway.core.errors import GatewayError
from gateway.core.offload import offload_if_large
from gateway.core.tokens import ChatQuery, PromptQuery, Segment
from gateway.counting.prompts import Prompt
from gateway.endpoints.base import GenerationEndpoint
from gateway.protocols.payload import Payload
from gateway.routing.catalog import Target
from gateway.scheduling.blocks import Chain, root
from gateway.scheduling.prompt import HashedPrompt, PromptHasher, hash_text, media_as_text, outline
from gateway.tokenization.estimate import transcript
from gateway.tokenization.vocabulary import IdArray

_SALTS = ("cache_salt", "extra_key", "lora")
"""Engines keep a separate cache for each value of these."""
_UNUSUAL_CACHING = ("cache_prompt", "id_slot", "prompt_logprobs", "echo", "truncate_prompt_tokens")
"""With these an engine may pass over its cache, so a miss says nothing about what that holds."""


async def hash_prompt(
    endpoint: GenerationEndpoint,
    payload: Payload,
    target: Target,
    segments: list[Segment] | None,
    hasher: PromptHasher,
) -> HashedPrompt | None:
    """Of a batch, the first. None for embeddings, and for a shape that only the backend can judge."""
    if endpoint.output_field is None:
        return None
    body, size, tokenizer = payload.body, payload.request.body.size, target.sources.tokenizer
    try:
        prompt = (await offload_if_large(size, endpoint.prompts, payload))[0]
        if (
            segments is None
            and isinstance(prompt, ChatQuery)
            and (chat := await offload_if_large(size, media_as_text, prompt))
        ):
            prompt, segments = chat, None
            if tokenizer is not None and tokenizer.is_local:
                segments = (await tokenizer.count(chat, payload.model, {})).segments
        # SGLang takes an adapter in a field of its own.
        salt = "".join(str(body.get(name) or "") for name in _SALTS)
        chain = root(str(body.get("lora_path") or payload.model), salt)
        hashed = await offload_if_large(size, _hash, prompt, segments, chain, hasher)
    except (GatewayError, OverflowError):
        return None
    hashed.shows_cache = payload.request.choices == 1 and body.names().isdisjoint(_UNUSUAL_CACHING)
    return hashed


def _hash(prompt: Prompt, segments: list[Segment] | None, chain: Chain, hasher: PromptHasher) -> HashedPrompt:
    if isinstance(prompt, list):
        return hasher.hash(chain, [Segment(IdArray("I", prompt))])
    if segments is not None:
        hashed = hasher.hash(chain, segments)
    else:
        hashed = hash_text(chain, prompt.prompt if isinstance(prompt, PromptQuery) else transcript(prompt))
    if isinstance(prompt, ChatQuery):
        hashed.outline = outline(prompt, chain)
    return hashed
