"""Translates OpenAI's embeddings API for providers that have their own."""

import math
import struct
from abc import ABC, abstractmethod
from base64 import b64encode
from collections.abc import Callable, Mapping
from typing import Annotated, Any, TypeAlias

import msgspec
from msgspec import Meta, Raw, Struct

from gateway.core.errors import bad_backend_response, invalid_request, unsupported
from gateway.core.usage import Usage
from gateway.protocols.codec import BackendCodec, Reply
from gateway.protocols.payload import Payload
from gateway.protocols.request import Request
from gateway.protocols.stream import StreamCodec
from gateway.protocols.values import Json
from gateway.wire.json_object import JsonObject

MAX_INPUTS = 2048
"""OpenAI's own limit. It also bounds the calls that one request can cause."""

_FLOAT32_MAX = 3.4e38
Vector: TypeAlias = list[Annotated[float, Meta(ge=-_FLOAT32_MAX, le=_FLOAT32_MAX)]]


class EmbeddingQuery(Struct):
    model: str
    texts: list[str]
    dimensions: int | None
    as_base64: bool
    input_type: Any
    """A Cohere field, which OpenAI clients can send as an extra field."""


class EmbeddingBatch(Struct):
    vectors: list[Vector]
    tokens: int | None


class Embedder(ABC):
    """One provider's embeddings call."""

    action: str
    """The last segment of the URL path."""
    batch_size: int
    texts_field: str
    shortens_by_cutting = False
    """With `dimensions` it returns the start of the full vector, whose length is below 1."""

    @abstractmethod
    def write(self, query: EmbeddingQuery) -> Json:
        """The body for at most `batch_size` texts."""

    @abstractmethod
    def read(self, body: bytes, headers: Mapping[str, str]) -> EmbeddingBatch: ...


class _Answer(Struct):
    object: str
    data: list[Raw]
    model: str
    usage: dict[str, int]


class Embeddings(BackendCodec):
    """The payload holds only the first batch. `Batches` builds every call and the final answer."""

    def __init__(self, embedder_of: Callable[[str], Embedder]) -> None:
        self.embedder_of = embedder_of

    def encode(self, request: Request, model: str) -> JsonObject:
        if request.stream:
            raise unsupported("Embeddings cannot be streamed.", "stream")
        embedder, query = self.embedder_of(model), _read_query(request.body, model)
        query.texts = query.texts[: embedder.batch_size]
        return JsonObject(embedder.write(query))

    def reply(self, payload: Payload, body: bytes) -> Reply:
        tokens = msgspec.json.decode(body, type=_Answer).usage["prompt_tokens"]
        return Reply(body, payload.model, Usage(input=tokens) if tokens else None)

    def stream(self, payload: Payload, prompt_tokens: int | None) -> StreamCodec:
        raise unsupported("Embeddings cannot be streamed.", "stream")


class Batches:
    """Splits a request into calls, and joins their answers, which may arrive in any order."""

    def __init__(self, payload: Payload, embedder: Embedder) -> None:
        self._body = payload.body
        self._embedder = embedder
        self._query = _read_query(payload.request.body, payload.model)
        self._items = [Raw()] * len(self._query.texts)
        self._tokens = 0

    def starts(self) -> range:
        """The index of each call's first text."""
        return range(0, len(self._items), self._embedder.batch_size)

    def body(self, first: int) -> bytes:
        field = self._embedder.texts_field
        batch = msgspec.structs.replace(self._query, texts=self._texts_from(first))
        return bytes(self._body.changed({field: self._embedder.write(batch)[field]}))

    def add(self, first: int, body: bytes, headers: Mapping[str, str]) -> None:
        batch, expected = self._embedder.read(body, headers), len(self._texts_from(first))
        if len(batch.vectors) != expected:
            raise bad_backend_response(f"it has {len(batch.vectors)} embeddings for {expected} texts")
        self._tokens += batch.tokens or 0
        for index, vector in enumerate(batch.vectors, first):
            item = {"object": "embedding", "index": index, "embedding": self._write_vector(vector)}
            self._items[index] = Raw(msgspec.json.encode(item))

    def answer(self) -> bytes:
        """OpenAI's shape requires a usage, so it is 0 where the provider gave none."""
        usage = {"prompt_tokens": self._tokens, "total_tokens": self._tokens}
        return msgspec.json.encode(_Answer("list", self._items, self._query.model, usage))

    def _texts_from(self, first: int) -> list[str]:
        return self._query.texts[first : first + self._embedder.batch_size]

    def _write_vector(self, vector: Vector) -> Vector | str:
        wanted = self._query.dimensions
        if wanted is not None and len(vector) != wanted:
            message = f"The model gave {len(vector)} dimensions when asked for {wanted}."
            raise unsupported(message, "dimensions")
        if wanted is not None and self._embedder.shortens_by_cutting and (length := math.hypot(*vector)):
            vector = [value / length for value in vector]
        if self._query.as_base64:
            return b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
        return vector


def _read_query(body: JsonObject, model: str) -> EmbeddingQuery:
    dimensions, encoding = body.get("dimensions"), body.get("encoding_format")
    if dimensions is not None and (type(dimensions) is not int or dimensions < 1):
        raise invalid_request("dimensions must be a positive integer.", "dimensions")
    if encoding not in (None, "float", "base64"):
        raise invalid_request('encoding_format must be "float" or "base64".', "encoding_format")
    texts = _read_texts(body.get("input"))
    return EmbeddingQuery(model, texts, dimensions, encoding == "base64", body.get("input_type"))


def _read_texts(value: Any) -> list[str]:
    texts = value if isinstance(value, list) else [value]
    if isinstance(value, list) and value and type(value[0]) in (int, list):
        raise unsupported("This backend embeds text, not token ids.", "input")
    if len(texts) > MAX_INPUTS:
        raise invalid_request(f"input may hold at most {MAX_INPUTS} texts.", "input")
    if not texts or not all(isinstance(text, str) and text for text in texts):
        raise invalid_request("input must be a string or a list of strings, and none may be empty.", "input")
    return texts
