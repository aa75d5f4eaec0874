"""Tokens for a person to look at, in the playground and in `gateway tokenize`."""

import codecs
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from gateway.core.batch import map_bounded
from gateway.core.errors import GatewayError, invalid_request
from gateway.core.tokens import Tokenized
from gateway.counting.counter import TokenCounter
from gateway.counting.estimate import estimate_request, estimate_text
from gateway.endpoints.base import TokenAnswer, TokenEndpoint
from gateway.endpoints.tokenize import TOKENIZE, Texts
from gateway.protocols.request import Request
from gateway.wire.json_object import JsonObject

MAX_REMOTE_TOKENS = 1024
"""The most that are shown from an engine, which must be asked about each distinct token."""

_RANGE_FIELDS = ("span_offset", "span_limit")


@dataclass(slots=True)
class Inspection:
    prompt: Texts | Request
    offset: int
    limit: int | None
    """Spans are wanted for this many tokens, from `offset` on."""


@dataclass(frozen=True, kw_only=True)
class Inspect(TokenEndpoint[Inspection]):
    max_tokens: int | None = None

    def parse(self, body: JsonObject) -> Inspection:
        offset, limit = (_whole_number(body, name) for name in _RANGE_FIELDS)
        prompt = TOKENIZE.parse(body.changed({}, without=_RANGE_FIELDS))
        if isinstance(prompt, Texts) and prompt.is_batch:
            raise invalid_request("prompt must be one string here.", "prompt")
        return Inspection(prompt, offset, min(filter(None, (limit, self.max_tokens)), default=None))

    async def answer(self, content: Inspection, counter: TokenCounter) -> TokenAnswer:
        answer = await TOKENIZE.answer(content.prompt, counter)
        result, spans = answer.results[0], None
        if result.tokens is not None:
            spans = await _spans_of(result.tokens[content.offset :][: content.limit], counter)
        return TokenAnswer(_describe(result, answer.json["max_model_len"], spans), [result])


class Playground(Inspect):
    """Where nothing can tokenize, it gives a labelled estimate and the reason."""

    is_preview = True

    def fall_back(self, content: Inspection, error: GatewayError) -> TokenAnswer:
        if not error.is_unsupported:
            raise error
        if isinstance(content.prompt, Texts):
            count = estimate_text(content.prompt.queries[0].prompt.encode())
        else:
            count = estimate_request(content.prompt.body)
        estimate = Tokenized(count=count, origin="estimate")
        return TokenAnswer(_describe(estimate, None, None) | {"reason": error.message}, [estimate])


def _whole_number(body: JsonObject, name: str) -> int:
    if type(number := body.get(name) or 0) is not int or number < 0:
        raise invalid_request(f"{name} must be a whole number.", name)
    return number


def _describe(result: Tokenized, window: int | None, spans: list[dict[str, Any]] | None) -> dict[str, Any]:
    return {"count": result.count, "source": result.origin, "max_model_len": window, "spans": spans}


async def _spans_of(tokens: list[int], counter: TokenCounter) -> list[dict[str, Any]] | None:
    shown = tokens if counter.source.is_local else tokens[:MAX_REMOTE_TOKENS]
    try:
        spans = _spans(shown, await counter.pieces(shown))
        return spans if counter.source.is_local else await _join_split_characters(spans, counter)
    except GatewayError as error:
        if not error.is_unsupported:
            raise
        return None  # A source that cannot detokenize has still counted.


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


async def _join_split_characters(spans: list[dict[str, Any]], counter: TokenCounter) -> list[dict[str, Any]]:
    """An engine gives U+FFFD for a part of a character, so each run of such tokens is detokenized as one."""

    async def join(group: tuple[bool, list[dict[str, Any]]]) -> list[dict[str, Any]]:
        is_broken, run = group
        if not is_broken:
            return run
        ids = [token for span in run for token in span["ids"]]
        return [{"text": (await counter.detokenize([ids], False))[0], "ids": ids}]

    groups = [(key, list(run)) for key, run in groupby(spans, lambda span: "\ufffd" in span["text"])]
    return [span for run in await map_bounded(join, groups) for span in run]


PLAYGROUND_TOKENS = Playground("/ui/tokens", max_tokens=8192)
