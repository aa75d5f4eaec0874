"""The prompts that a request amounts to, as token queries."""

from gateway.core.errors import GatewayError
from gateway.core.tokens import ChatQuery, PromptQuery, Query
from gateway.protocols.openai.queries import chat_query, flag
from gateway.protocols.openai.translator import OpenAIChatTranslator
from gateway.protocols.payload import Payload
from gateway.protocols.request import Api, Request
from gateway.tokenization.estimate import estimate_tokens

Prompt = Query | list[int]
"""Completions and embeddings may be given as ids, which need no tokenizer."""

_AS_OPENAI_CHAT = OpenAIChatTranslator()


def conversation(request: Request, payload: Payload | None) -> ChatQuery:
    """A chat in the form that chat templates take: the very payload, where the backend takes that form."""
    if payload is not None and payload.codec.api is Api.CHAT:
        body = payload.body
    else:
        body = request.body if request.api is Api.CHAT else _AS_OPENAI_CHAT.encode(request, "")
    query = chat_query(body)
    query.size = request.body.size
    return query


def prompts(payload: Payload) -> list[Prompt]:
    """Nothing, for a body that only the backend can judge."""
    request = payload.request
    try:
        if request.api not in (Api.COMPLETIONS, Api.EMBEDDINGS):
            return [conversation(request, payload)]
        body = payload.body if payload.codec.api is request.api else request.body
        special = flag(body, "add_special_tokens")
        batch = as_batch(body.get("prompt" if request.api is Api.COMPLETIONS else "input"))
    except GatewayError:
        return []
    if not all(isinstance(item, (str, list)) for item in batch):
        return []
    return [
        item if isinstance(item, list) else PromptQuery(prompt=str(item), add_special_tokens=special)
        for item in batch
    ]


def as_batch(prompt: object) -> list[object]:
    """OpenAI's `prompt` and `input` are a text, a list of ids, or a list of either."""
    return prompt if isinstance(prompt, list) and prompt and not isinstance(prompt[0], int) else [prompt]


def guess(prompt: Prompt) -> int:
    return len(prompt) if isinstance(prompt, list) else estimate_tokens(prompt)
