"""Rerank. Clients get Cohere's shape, whichever of its variants the backend answers in."""

from typing import Any

import msgspec
from msgspec import Struct

from gateway.core.errors import bad_backend_response, unsupported
from gateway.core.usage import Usage
from gateway.protocols.codec import BackendCodec, Reply
from gateway.protocols.errors import error_from_json
from gateway.protocols.openai.usage import count_in
from gateway.protocols.payload import Payload
from gateway.protocols.request import Api, Request
from gateway.protocols.stream import StreamCodec
from gateway.protocols.values import Json, new_id, without_none
from gateway.wire.json_object import JsonObject


class _Result(Struct, gc=False):
    index: int
    relevance_score: float | None = None
    score: float | None = None
    """SGLang's name for it."""
    meta_info: Any = None


class _Answer(Struct):
    id: Any = None
    model: Any = None
    results: list[_Result] | None = None
    data: list[_Result] | None = None
    usage: Any = None
    meta: Json | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Answer | list[_Result]).decode
"""SGLang answers with the bare list."""


class Rerank(BackendCodec):
    api = Api.RERANK
    may_lack_route = True

    def encode(self, request: Request, model: str) -> JsonObject:
        """Cohere's second version refuses `return_documents`, and most backends take only plain strings."""
        changes: Json = {"model": model}
        if any(map(_is_only_text, documents := request.body.get("documents"))):
            changes["documents"] = [each["text"] if _is_only_text(each) else each for each in documents]
        return request.body.changed(changes, without=["return_documents"])

    def reply(self, payload: Payload, body: bytes) -> Reply:
        answer = _decode(body)
        answer = _Answer(results=answer) if isinstance(answer, list) else answer
        if answer.error:
            raise error_from_json({"error": answer.error})
        if (results := answer.data if answer.results is None else answer.results) is None:
            raise bad_backend_response("it has no results")
        model, tokens = answer.model if type(answer.model) is str else None, _tokens_of(answer, results)
        written = without_none(
            id=answer.id if type(answer.id) is str else new_id("rerank-"),
            model=model or payload.model,
            results=_ranked(results, payload.request.body),
            usage=tokens and {"prompt_tokens": tokens, "total_tokens": tokens},
            meta=answer.meta,
        )
        return Reply(msgspec.json.encode(written), model, Usage(input=tokens))

    def stream(self, payload: Payload, prompt_tokens: int | None) -> StreamCodec:
        raise unsupported("Rerank has no stream.", "stream")


def _is_only_text(document: Any) -> bool:
    return type(document) is dict and document.keys() == {"text"}


def _ranked(results: list[_Result], request: JsonObject) -> list[Json]:
    documents, ranked = request.get("documents"), []
    for result in results:
        score = result.score if result.relevance_score is None else result.relevance_score
        if score is None or not 0 <= result.index < len(documents):
            raise bad_backend_response("a result has no score, or the index of no document")
        ranked.append(entry := dict[str, Any](index=result.index, relevance_score=score))
        if request.get("return_documents"):
            document = documents[result.index]
            entry["document"] = document if type(document) is dict else {"text": document}
    ranked.sort(key=lambda entry: -entry["relevance_score"])
    return ranked[: int(request.get("top_n") or len(ranked))]


def _tokens_of(answer: _Answer, results: list[_Result]) -> int | None:
    return (
        count_in(answer.usage, "prompt_tokens")
        or count_in(answer.usage, "total_tokens")
        or count_in((answer.meta or {}).get("tokens"), "input_tokens")
        or sum(count_in(result.meta_info, "prompt_tokens") or 0 for result in results)
        or None
    )
