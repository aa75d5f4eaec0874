"""Ollama's `/api/embed`."""

from collections.abc import Mapping

import msgspec

from gateway.protocols.answers import ReportedTokens
from gateway.protocols.embeddings import Embedder, EmbeddingBatch, EmbeddingQuery, Vector
from gateway.protocols.values import Json, without_none


class _Answer(msgspec.Struct):
    embeddings: list[Vector]
    prompt_eval_count: ReportedTokens | None = None


class OllamaEmbedder(Embedder):
    # Ollama takes any number, but reading one huge answer would hold up the event loop.
    action, batch_size, texts_field = "embed", 128, "input"

    def write(self, query: EmbeddingQuery) -> Json:
        return without_none(model=query.model, input=query.texts, dimensions=query.dimensions, truncate=False)

    def read(self, body: bytes, headers: Mapping[str, str]) -> EmbeddingBatch:
        answer = msgspec.json.decode(body, type=_Answer)
        return EmbeddingBatch(answer.embeddings, answer.prompt_eval_count)
