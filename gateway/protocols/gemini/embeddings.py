"""Google's three embeddings calls. Where it is a choice, a text that is too long is refused, not cut."""

from collections.abc import Mapping

import msgspec
from msgspec import Struct

from gateway.protocols.answers import ReportedTokens
from gateway.protocols.embeddings import Embedded, Embedder, EmbeddingQuery, Vector
from gateway.protocols.values import Json, without_none


class _Statistics(Struct):
    token_count: float = 0


class _Embedding(Struct):
    values: Vector
    statistics: _Statistics = msgspec.field(default_factory=_Statistics)


class _Counts(Struct, rename="camel"):
    prompt_token_count: ReportedTokens | None = None


class _Counted(Struct, rename="camel", kw_only=True):
    usage_metadata: _Counts = msgspec.field(default_factory=_Counts)


class _One(_Counted):
    embedding: _Embedding


class _Several(_Counted):
    embeddings: list[_Embedding]


class _Prediction(Struct):
    embeddings: _Embedding


class _Predictions(Struct):
    predictions: list[_Prediction]


class BatchEmbedContents(Embedder):
    """AI Studio's."""

    action, batch_size, texts_field = "batchEmbedContents", 100, "requests"

    def write(self, query: EmbeddingQuery) -> Json:
        model = "models/" + query.model.removeprefix("models/")
        shared = without_none(model=model, outputDimensionality=query.dimensions)
        return {"requests": [{**shared, "content": _content(text)} for text in query.texts]}

    def read(self, body: bytes, headers: Mapping[str, str]) -> Embedded:
        answer = msgspec.json.decode(body, type=_Several)
        return Embedded([item.values for item in answer.embeddings], answer.usage_metadata.prompt_token_count)


class EmbedContent(Embedder):
    """Vertex AI's, for Gemini and partner models."""

    action, batch_size, texts_field = "embedContent", 1, "content"

    def write(self, query: EmbeddingQuery) -> Json:
        return {"content": _content(query.texts[0]), "embedContentConfig": _options(query)}

    def read(self, body: bytes, headers: Mapping[str, str]) -> Embedded:
        answer = msgspec.json.decode(body, type=_One)
        return Embedded([answer.embedding.values], answer.usage_metadata.prompt_token_count)


class Predict(Embedder):
    """Vertex AI's, for its text embedding models. A call may hold 20,000 tokens, and a text 2,048."""

    action, batch_size, texts_field = "predict", 9, "instances"

    def write(self, query: EmbeddingQuery) -> Json:
        return {"instances": [{"content": text} for text in query.texts], "parameters": _options(query)}

    def read(self, body: bytes, headers: Mapping[str, str]) -> Embedded:
        items = [item.embeddings for item in msgspec.json.decode(body, type=_Predictions).predictions]
        tokens = int(sum(item.statistics.token_count for item in items))
        return Embedded([item.values for item in items], msgspec.convert(tokens, ReportedTokens))


def studio_embedder(model: str) -> Embedder:
    return BatchEmbedContents()


def vertex_embedder(model: str) -> Embedder:
    # Nothing but the name tells them apart. Google's SDK goes by the same words.
    return EmbedContent() if "gemini" in model or "maas" in model else Predict()


def _content(text: str) -> Json:
    return {"parts": [{"text": text}]}


def _options(query: EmbeddingQuery) -> Json:
    return without_none(autoTruncate=False, outputDimensionality=query.dimensions)
