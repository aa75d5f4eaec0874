"""OpenAI's embeddings API on Gemini, Vertex AI, Bedrock and Ollama."""

import asyncio
import math
import struct
from base64 import b64decode

import openai
import pytest
from google import genai

from gateway.backends.batches import CALLS_AT_ONCE
from tests.support import bedrock_backend as aws
from tests.support.gateway import eventually
from tests.support.providers import KEY, serve

TITAN, COHERE = "amazon.titan-embed-text-v2:0", "us.cohere.embed-v4:0"
MODELS = [
    ("gemini", "gemini-embedding-001"),
    ("vertex", "gemini-embedding-2"),
    ("vertex", "text-embedding-005"),
    ("bedrock", TITAN),
    ("bedrock", COHERE),
    ("ollama", "nomic"),
]


def vector(text):
    return [float(text), 0.5]


async def embedder(exchange):
    """Each text is a number, which its vector starts with, and counts as two tokens."""
    headers = {}
    match exchange.json:
        case {"requests": [*requests]} if len(requests) <= 100 and requests[0]["outputDimensionality"] == 2:
            values = [{"values": vector(item["content"]["parts"][0]["text"])} for item in requests]
            answer = {"embeddings": values, "usageMetadata": {"promptTokenCount": 2 * len(values)}}
        case {"content": {"parts": [{"text": text}]}, "embedContentConfig": {"outputDimensionality": 2}}:
            answer = {"embedding": {"values": vector(text)}, "usageMetadata": {"promptTokenCount": 2}}
        case {"instances": instances, "parameters": {"outputDimensionality": 2, "autoTruncate": False}}:
            values = [
                {"values": vector(item["content"]), "statistics": {"token_count": 2}} for item in instances
            ]
            answer = {"predictions": [{"embeddings": item} for item in values]}
        case {"inputText": text, "dimensions": 2}:
            answer = {"embedding": vector(text), "inputTextTokenCount": 2}
        case {"texts": texts, "output_dimension": 2, "input_type": "search_document"} if len(texts) <= 96:
            answer = {"embeddings": {"float": [vector(text) for text in texts]}}
            headers = {"x-amzn-bedrock-input-token-count": 2 * len(texts)}
        case {"input": texts, "dimensions": 2, "truncate": False}:
            answer = {"embeddings": [vector(text) for text in texts], "prompt_eval_count": 2 * len(texts)}
        case _:
            await exchange.reply({"message": "Unknown request"}, 400)
            return
    await exchange.reply(answer, headers=headers)


@pytest.mark.parametrize(("name", "model"), MODELS)
async def test_many_texts_come_back_in_order_in_either_encoding(backend, gateway, name, model):
    _, served = await serve(backend, gateway, name, embedder, model)
    request = {"model": "m", "input": [str(number) for number in range(130)], "dimensions": 2}
    decoded = await served.openai().embeddings.create(**request)
    plain = openai.types.CreateEmbeddingResponse.model_validate(
        (await served.post("/v1/embeddings", request)).json
    )
    # Google's shortened vectors are scaled to a length of 1, as OpenAI's are.
    lengths = [math.hypot(*vector(n)) if name in ("gemini", "vertex") else 1 for n in range(130)]
    expected = [pytest.approx([value / lengths[n] for value in vector(n)]) for n in range(130)]
    for answer in (decoded, plain):
        assert [(item.index, item.embedding) for item in answer.data] == list(enumerate(expected))
        assert (answer.model, answer.usage.prompt_tokens, answer.usage.total_tokens) == (model, 260, 260)
    encoded = await served.post("/v1/embeddings", request | {"input": "1", "encoding_format": "base64"})
    assert struct.unpack("<2f", b64decode(encoded.json["data"][0]["embedding"])) == expected[1]


@pytest.mark.parametrize(("name", "model"), MODELS[:3])
async def test_google_gets_what_its_own_client_would_send(backend, gateway, name, model):
    fake, served = await serve(backend, gateway, name, embedder, model)
    await served.openai().embeddings.create(model="m", input="7", dimensions=2)
    on_vertex = name == "vertex"
    config = {"output_dimensionality": 2} | ({"auto_truncate": False} if on_vertex else {})
    with genai.Client(vertexai=on_vertex, api_key=KEY, http_options={"base_url": fake.url}) as client:
        await asyncio.to_thread(client.models.embed_content, model=model, contents="7", config=config)
    ours, theirs = fake.requests
    assert ours.path.rpartition("/models/")[2] == theirs.path.rpartition("/models/")[2]
    assert ours.json == without_roles(theirs.json)


def without_roles(value):
    if isinstance(value, dict):
        return {name: without_roles(item) for name, item in value.items() if name != "role"}
    return [without_roles(item) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize(
    ("fields", "code", "param"),
    [
        ({"input": [1, 2]}, "unsupported", "input"),
        ({"input": [[1, 2]]}, "unsupported", "input"),
        ({"input": []}, "invalid_request", "input"),
        ({"input": ["a", ""]}, "invalid_request", "input"),
        ({"input": ["a"] * 2049}, "invalid_request", "input"),
        ({"input": "a", "dimensions": True}, "invalid_request", "dimensions"),
        ({"input": "a", "encoding_format": "int8"}, "invalid_request", "encoding_format"),
    ],
)
async def test_a_bad_request_is_refused_before_any_call(backend, gateway, fields, code, param):
    fake, served = await serve(backend, gateway, "bedrock", embedder, TITAN)
    answer = await served.post("/v1/embeddings", {"model": "m", **fields})
    assert (answer.status, answer.error["code"], answer.error["param"], fake.requests) == (
        400,
        code,
        param,
        [],
    )


@pytest.mark.parametrize(
    ("vectors", "code"),
    [
        ([[1, 2]], "bad_backend_response"),
        ([[1, 2], [1e300, 2]], "bad_backend_response"),
        ([[1], [2]], "unsupported"),
    ],
)
async def test_missing_or_wrong_vectors_are_an_error(backend, gateway, vectors, code):
    _, served = await serve(backend, gateway, "ollama", {"embeddings": vectors})
    answer = await served.post("/v1/embeddings", {"model": "m", "input": ["a", "b"], "dimensions": 2})
    assert answer.error["code"] == code


async def test_few_calls_run_at_once_and_one_failure_ends_them_all(backend, gateway):
    closed = []

    async def handler(exchange):
        if exchange.json["inputText"] == "0":
            await eventually(lambda: len(fake.requests) >= CALLS_AT_ONCE)
            await aws.fails(400, "ValidationException", "Too many input tokens.")(exchange)
        else:
            await exchange.until_closed()
            closed.append(exchange)

    fake, served = await serve(backend, gateway, "bedrock", handler, TITAN)
    answer = await served.post("/v1/embeddings", {"model": "m", "input": [str(n) for n in range(50)]})
    assert answer.error["code"] == "context_length_exceeded"
    await eventually(lambda: len(closed) == CALLS_AT_ONCE - 1)
    assert len(fake.requests) == CALLS_AT_ONCE
