"""vLLM's render routes: the ids that a generation request would run on."""

import uuid
from dataclasses import dataclass
from typing import Any, Generic

from gateway.core.errors import context_length_exceeded, invalid_request, unsupported
from gateway.core.tokens import Tokenized
from gateway.counting.counter import TokenCounter
from gateway.counting.prompts import Prompt
from gateway.endpoints.base import Content, TokenAnswer, TokenEndpoint
from gateway.endpoints.generation import as_batch
from gateway.endpoints.tokenize import check_sequences, parse_conversation, parse_texts, tokenize_chat
from gateway.protocols.fields import Fields
from gateway.protocols.request import Request
from gateway.wire.json_object import JsonObject


@dataclass(slots=True)
class Rendering(Generic[Content]):
    prompt: Content
    max_tokens: int


class RenderChat(TokenEndpoint[Rendering[Request]]):
    def parse(self, body: JsonObject) -> Rendering[Request]:
        return Rendering(parse_conversation(body), _max_tokens(body))

    async def answer(self, content: Rendering[Request], counter: TokenCounter) -> TokenAnswer:
        result = await tokenize_chat(content.prompt, counter, "render")
        return TokenAnswer(_rendered("chatcmpl", result, content.max_tokens, counter), [result])


class RenderCompletion(TokenEndpoint[Rendering[list[Prompt]]]):
    def parse(self, body: JsonObject) -> Rendering[list[Prompt]]:
        batch: list[Any] = as_batch(body.get("prompt"))
        if not (batch[0] and isinstance(batch[0], list)):
            return Rendering([*parse_texts(body).queries], _max_tokens(body))
        check_sequences(batch, "prompt")
        return Rendering(batch, _max_tokens(body))

    async def answer(self, content: Rendering[list[Prompt]], counter: TokenCounter) -> TokenAnswer:
        batch, tokenizer = content.prompt, counter.sources.tokenizer
        if sequences := [ids for ids in batch if isinstance(ids, list)]:
            for ids in sequences if tokenizer else ():
                await counter.source.check_ids(ids, "prompt")
            results = [Tokenized(count=len(ids), origin="local", tokens=ids) for ids in sequences]
        else:
            results = await counter.of_prompts(batch, "tokenize")
        return TokenAnswer(
            [_rendered("cmpl", each, content.max_tokens, counter) for each in results], results
        )


def _max_tokens(body: JsonObject) -> int:
    if body.get("truncate_prompt_tokens") is not None:
        raise unsupported("The render routes do not truncate prompts.", "truncate_prompt_tokens")
    fields = Fields(body)
    return fields.integer("max_completion_tokens") or fields.integer("max_tokens") or 0


def _rendered(prefix: str, result: Tokenized, max_tokens: int, counter: TokenCounter) -> dict[str, Any]:
    """Like vLLM's, these routes refuse what generation would."""
    if result.tokens is None:
        raise unsupported("This model's provider only counts tokens. Set a `tokenizer` on it to get ids.")
    if not result.tokens:
        raise invalid_request("The prompt has no tokens.", "prompt")
    if (window := counter.window or result.max_model_len) and result.origin != "estimate":
        if result.count >= window:
            raise context_length_exceeded(result.count, window)
        if max_tokens > window:
            raise invalid_request(f"max_tokens is above the context window of {window}.", "max_tokens")
    request_id = f"{prefix}-{uuid.uuid4().hex}"
    return {"request_id": request_id, "token_ids": result.tokens, "features": result.features}


RENDER_CHAT = RenderChat("/v1/chat/completions/render")
RENDER_COMPLETION = RenderCompletion("/v1/completions/render")
