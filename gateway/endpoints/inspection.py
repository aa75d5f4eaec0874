"""Tokens for a person to look at, in the playground and in `gateway tokenize`."""

import codecs
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from gateway.core.batch import map_bounded
from gateway.core.errors import GatewayError, invalid_request
from gateway.core.tokens import Tokenized
from gateway.counting.counter import Counter
from gateway.counting.prompts import conversation
from gateway.endpoints.base import TokenAnswer
from gateway.endpoints.tokenize import Prompts, Tokenize
from gateway.protocols.request import Request
from gateway.tokenization.estimate import estimate_tokens
from gateway.wire.json_object import JsonObject

MAX_REMOTE_TOKENS = 1024
"""Shown from an engine, which must be asked about each distinct token."""


@dataclass(frozen=True, kw_only=True)
class Inspect(Tokenize):
    max_tokens: int | None = None

    def parse(self, body: JsonObject) -> Prompts | Request:
        question = super().parse(body)
        if isinstance(question, Prompts) and question.is_batch:
            raise invalid_request("prompt must be one string here.", "prompt")
        return question

    async def answer(self, question: Prompts | Request, counter: Counter) -> TokenAnswer:
        answer = await super().answer(question, counter)
        result = answer.results[0]
        spans = None if result.tokens is None else await self._spell(result.tokens, counter)
        return TokenAnswer(_describe(result, answer.json["max_model_len"], spans), [result])

    async def _spell(self, tokens: list[int], counter: Counter) -> list[dict[str, Any]] | None:
        shown = tokens[: self.max_tokens if counter.source.is_local else MAX_REMOTE_TOKENS]
        try:
            spans = _spans(shown, await counter.pieces(shown))
            return spans if counter.source.is_local else await _mended(spans, counter)
        except GatewayError as error:
            if not error.is_unsupported:
                raise
            return None  # A source that cannot detokenize has still counted.


class Playground(Inspect):
    """Where nothing can tokenize, it gives a labelled guess and the reason."""

    def fall_back(self, question: Prompts | Request, error: GatewayError) -> TokenAnswer:
        if not error.is_unsupported:
            raise error
        query = question.queries[0] if isinstance(question, Prompts) else conversation(question, None)
        guess = Tokenized(count=estimate_tokens(query), origin="estimate")
        return TokenAnswer(_describe(guess, None, None) | {"reason": error.message}, [guess])


def _describe(result: Tokenized, window: int | None, spans: list[dict[str, Any]] | None) -> dict[str, Any]:
    return {"count": result.count, "source": result.origin, "max_model_len": window, "spans": spans}


def _spans(tokens: list[int], pieces: list[bytes]) -> list[dict[str, Any]]:
    """Each token's text. Tokens that share a character share a span."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    spans: list[dict[str, Any]] = []
    ids, text = [], ""
    for position, (token, piece) in enumerate(zip(tokens, pieces, strict=True), start=1):
        ids.append(token)
        text += decoder.decode(piece, final=position == len(tokens))
        if not decoder.getstate()[0]:
            spans.append({"text": text, "ids": ids})
            ids, text = [], ""
    return spans


async def _mended(spans: list[dict[str, Any]], counter: Counter) -> list[dict[str, Any]]:
    """An engine spells a part of a character as U+FFFD, so each run of such tokens is asked for as one."""

    async def mend(group: tuple[bool, list[dict[str, Any]]]) -> list[dict[str, Any]]:
        is_broken, run = group
        if not is_broken:
            return run
        ids = [token for span in run for token in span["ids"]]
        return [{"text": await counter.detokenize(ids, False), "ids": ids}]

    groups = [(key, list(run)) for key, run in groupby(spans, lambda span: "\ufffd" in span["text"])]
    return [span for run in await map_bounded(mend, groups) for span in run]


PLAYGROUND_TOKENS = Playground("/ui/tokens", max_tokens=8192)
