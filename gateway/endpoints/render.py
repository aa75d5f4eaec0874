"""vLLM's render routes: the ids that a generation request would run on."""

import uuid
from typing import Any

from gateway.core.batch import map_bounded
from gateway.core.errors import unsupported
from gateway.core.tokens import PromptQuery, Tokenized
from gateway.endpoints.base import TokenAnswer, TokenEndpoint
from gateway.endpoints.tokenize import check_ids, parse_conversation, parse_prompts, tokenize_chat
from gateway.protocols.request import Request
from gateway.tokens.counter import Counter
from gateway.tokens.prompts import as_batch
from gateway.wire.json_object import JsonObject

CompletionPrompts = list[PromptQuery] | list[list[int]]


class RenderChat(TokenEndpoint[Request]):
    def parse(self, body: JsonObject) -> Request:
        return parse_conversation(body)

    async def answer(self, question: Request, counter: Counter) -> TokenAnswer:
        result = await tokenize_chat(question, counter, "render")
        return TokenAnswer(_rendered("chatcmpl", result), [result])


class RenderCompletion(TokenEndpoint[CompletionPrompts]):
    def parse(self, body: JsonObject) -> CompletionPrompts:
        batch: list[Any] = as_batch(body.get("prompt"))
        if not (batch[0] and isinstance(batch[0], list)):
            return parse_prompts(body).queries
        for ids in batch:
            check_ids(ids, "prompt")
        return batch

    async def answer(self, question: CompletionPrompts, counter: Counter) -> TokenAnswer:
        async def render(prompt: PromptQuery | list[int]) -> Tokenized:
            if isinstance(prompt, list):
                return Tokenized(count=len(prompt), origin="local", tokens=prompt)
            return await counter.of_prompt(prompt, "tokenize")

        results = await map_bounded(render, question)
        return TokenAnswer([_rendered("cmpl", result) for result in results], results)


def _rendered(prefix: str, result: Tokenized) -> dict[str, Any]:
    if result.tokens is None:
        raise unsupported("This model's provider only counts tokens. Set a `tokenizer` on it to get ids.")
    return {
        "request_id": f"{prefix}-{uuid.uuid4().hex}",
        "token_ids": result.tokens,
        "features": result.features,
    }


RENDER_CHAT = RenderChat("/v1/chat/completions/render")
RENDER_COMPLETION = RenderCompletion("/v1/completions/render")
