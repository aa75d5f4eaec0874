"""Google's three embeddings APIs. Truncation of long texts is switched off where possible."""

from collections.abc import Mapping

import msgspec
from msgspec import Struct

from gateway.protocols.answers import ReportedTokens
from gateway.protocols.embeddings import Embedder, EmbeddingBatch, EmbeddingQuery, Vector
from gateway.protocols.values import Json, without_none


class _Statistics(Struct):
    token_count: float = 0


class _Embedding(Struct):
    values: Vector
    statistics: _Statistics = msgspec.field(default_factory=_Statistics)


class _Counts(Struct, rename="camel"):
    prompt_token_count: ReportedTokens | None = None


class _Prediction(Struct):
    embeddings: _Embedding


class _Answer(Struct, rename="camel"):
    """Each of the three APIs fills one of the first three fields."""

    embedding: _Embedding | None = None
    embeddings: list[_Embedding] = []
    predictions: list[_Prediction] = []
    usage_metadata: _Counts = msgspec.field(default_factory=_Counts)


class _GoogleEmbedder(Embedder):
    shortens_by_cutting = True

    def read(self, body: bytes, headers: Mapping[str, str]) -> EmbeddingBatch:
        answer = msgspec.json.decode(body, type=_Answer)
        items = [answer.embedding] if answer.embedding else answer.embeddings
        items = items or [prediction.embeddings for prediction in answer.predictions]
        counts = (item.statistics.token_count for item in items)
        tokens = answer.usage_metadata.prompt_token_count or sum(counts)
        return EmbeddingBatch([item.values for item in items], msgspec.convert(int(tokens), ReportedTokens))


class BatchEmbedContents(_GoogleEmbedder):
    """The API of AI Studio."""

    action, batch_size, texts_field = "batchEmbedContents", 100, "requests"

    def write(self, query: EmbeddingQuery) -> Json:
        model = "models/" + query.model.removeprefix("models/")
        shared = without_none(model=model, outputDimensionality=query.dimensions)
        return {"requests": [{**shared, "content": _content(text)} for text in query.texts]}


class EmbedContent(_GoogleEmbedder):
    """The API of Vertex AI for Gemini and partner models."""

    action, batch_size, texts_field = "embedContent", 1, "content"

    def write(self, query: EmbeddingQuery) -> Json:
        return {"content": _content(query.texts[0]), "embedContentConfig": _options(query)}


class Predict(_GoogleEmbedder):
    """The API of Vertex AI for text embedding models: 20,000 tokens per call, and 2,048 per text."""

    action, batch_size, texts_field = "predict", 9, "instances"

    def write(self, query: EmbeddingQuery) -> Json:
        return {"instances": [{"content": text} for text in query.texts], "parameters": _options(query)}


def studio_embedder(model: str) -> Embedder:
    return BatchEmbedContents()


def vertex_embedder(model: str) -> Embedder:
    # Only the model's name shows which API it uses. Google's SDK checks for the same words.
    return EmbedContent() if "gemini" in model or "maas" in model else Predict()


def _content(text: str) -> Json:
    return {"parts": [{"text": text}]}


def _options(query: EmbeddingQuery) -> Json:
    return without_none(autoTruncate=False, outputDimensionality=query.dimensions)
