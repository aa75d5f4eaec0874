"""vLLM's render routes: the ids that a generation request would run on."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic

from gateway.core.batch import map_bounded
from gateway.core.errors import context_length_exceeded, invalid_request, unsupported
from gateway.core.tokens import PromptQuery, Tokenized
from gateway.counting.counter import Counter
from gateway.counting.prompts import as_batch
from gateway.endpoints.base import Question, TokenAnswer, TokenEndpoint
from gateway.endpoints.tokenize import check_sequences, parse_conversation, parse_prompts, tokenize_chat
from gateway.protocols.fields import Fields
from gateway.protocols.request import Request
from gateway.wire.json_object import JsonObject

Prompt = PromptQuery | list[int]


@dataclass(slots=True)
class Rendering(Generic[Question]):
    prompt: Question
    max_tokens: int


class RenderChat(TokenEndpoint[Rendering[Request]]):
    def parse(self, body: JsonObject) -> Rendering[Request]:
        return Rendering(parse_conversation(body), _max_tokens(body))

    async def answer(self, question: Rendering[Request], counter: Counter) -> TokenAnswer:
        result = await tokenize_chat(question.prompt, counter, "render")
        return TokenAnswer(_rendered("chatcmpl", result, question.max_tokens, counter), [result])


class RenderCompletion(TokenEndpoint[Rendering[Sequence[Prompt]]]):
    def parse(self, body: JsonObject) -> Rendering[Sequence[Prompt]]:
        batch: list[Any] = as_batch(body.get("prompt"))
        if not (batch[0] and isinstance(batch[0], list)):
            return Rendering(parse_prompts(body).queries, _max_tokens(body))
        check_sequences(batch, "prompt")
        return Rendering(batch, _max_tokens(body))

    async def answer(self, question: Rendering[Sequence[Prompt]], counter: Counter) -> TokenAnswer:
        async def render(prompt: Prompt) -> Tokenized:
            if isinstance(prompt, list):
                if counter.sources.tokenizer is not None:
                    await counter.sources.tokenizer.check_ids(prompt, "prompt")
                return Tokenized(count=len(prompt), origin="local", tokens=prompt)
            return await counter.of_prompt(prompt, "tokenize")

        results = await map_bounded(render, question.prompt)
        return TokenAnswer(
            [_rendered("cmpl", each, question.max_tokens, counter) for each in results], results
        )


def _max_tokens(body: JsonObject) -> int:
    if body.get("truncate_prompt_tokens") is not None:
        raise unsupported("The render routes do not truncate prompts.", "truncate_prompt_tokens")
    fields = Fields(body)
    return fields.integer("max_completion_tokens") or fields.integer("max_tokens") or 0


def _rendered(prefix: str, result: Tokenized, max_tokens: int, counter: Counter) -> dict[str, Any]:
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
