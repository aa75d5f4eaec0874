"""Bedrock's embedding models, each vendor's in its own format."""

from collections.abc import Mapping

import msgspec
from msgspec import Struct

from gateway.core.errors import unsupported
from gateway.protocols.answers import ReportedTokens
from gateway.protocols.bedrock.models import vendor_of
from gateway.protocols.embeddings import Embedder, EmbeddingBatch, EmbeddingQuery, Vector
from gateway.protocols.values import Json, without_none


class _TitanAnswer(Struct, rename="camel"):
    embedding: Vector
    input_text_token_count: ReportedTokens | None = None


class _ByType(Struct):
    vectors: list[Vector] = msgspec.field(name="float")


class _CohereAnswer(Struct):
    embeddings: list[Vector] | _ByType


class Titan(Embedder):
    action, batch_size, texts_field = "invoke", 1, "inputText"

    def write(self, query: EmbeddingQuery) -> Json:
        return without_none(inputText=query.texts[0], dimensions=query.dimensions)

    def read(self, body: bytes, headers: Mapping[str, str]) -> EmbeddingBatch:
        answer = msgspec.json.decode(body, type=_TitanAnswer)
        return EmbeddingBatch([answer.embedding], answer.input_text_token_count)


class Cohere(Embedder):
    action, batch_size, texts_field = "invoke", 96, "texts"

    def write(self, query: EmbeddingQuery) -> Json:
        return without_none(
            texts=query.texts,
            input_type=query.input_type or "search_document",
            output_dimension=query.dimensions,
            truncate="NONE",
        )

    def read(self, body: bytes, headers: Mapping[str, str]) -> EmbeddingBatch:
        vectors = msgspec.json.decode(body, type=_CohereAnswer).embeddings
        count = headers.get("x-amzn-bedrock-input-token-count", 0)
        tokens = msgspec.convert(count, ReportedTokens, strict=False)
        return EmbeddingBatch(vectors.vectors if isinstance(vectors, _ByType) else vectors, tokens)


def bedrock_embedder(model: str) -> Embedder:
    match vendor_of(model):
        case "amazon" | None:
            return Titan()
        case "cohere":
            return Cohere()
    raise unsupported("On Bedrock, embeddings are served for Amazon Titan and Cohere models.", "model")
