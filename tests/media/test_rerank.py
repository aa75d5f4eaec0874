"""Rerank, in Cohere's shape from every backend."""

import asyncio

import cohere
import pytest

from tests.support import engines
from tests.support.gateway import one_backend, several_backends
from tests.support.openai_backend import fails
from tests.support.reranker import write_reranker

DOCUMENTS = ["Bananas are yellow.", "Paris is the capital of France.", "France is known for its cheese."]
REQUEST = {"model": "m", "query": "What is the capital of France?", "documents": DOCUMENTS}
SCORES = [0.1, 0.9, 0.5]
RESULTS = [{"index": index, "relevance_score": score} for index, score in enumerate(SCORES)]
ANSWERS = {
    "vllm": {"id": "r", "model": "bge", "usage": {"total_tokens": 30}, "results": RESULTS},
    "sglang": [
        {"index": index, "score": score, "document": "x", "meta_info": {"prompt_tokens": 10}}
        for index, score in enumerate(SCORES)
    ],
    "openai": {
        "results": RESULTS,
        "meta": {"billed_units": {"search_units": 1}, "tokens": {"input_tokens": 30}},
    },
    "together": {"data": RESULTS, "usage": {"prompt_tokens": 30}},
}


@pytest.mark.parametrize("type", ANSWERS)
async def test_every_backends_answer_comes_in_one_shape(backend, gateway, type):
    fake = await backend(ANSWERS[type])
    price = {"input": 1_000_000, "per_request": 0.5}
    running = await gateway(one_backend(fake.url, type, model={"price": price}))
    documents = [{"text": text} for text in DOCUMENTS]
    answer = await running.post(
        "/v1/rerank", REQUEST | {"documents": documents, "top_n": 2, "return_documents": True}
    )
    assert answer.json["results"] == [
        {"index": 1, "relevance_score": 0.9, "document": documents[1]},
        {"index": 2, "relevance_score": 0.5, "document": documents[2]},
    ]
    assert (fake.requests[0].path, fake.requests[0].json) == ("/v1/rerank", REQUEST | {"top_n": 2})
    assert await running.metric("gateway_cost_usd_total") == 30.5


@pytest.mark.parametrize("version", [cohere.Client, cohere.ClientV2])
async def test_coheres_clients_rerank_on_real_llamacpp(gateway, reranker, version):
    running = await gateway(one_backend(reranker, "llamacpp", keys={"k": {"key": "secret-of-k"}}))
    with version(api_key="secret-of-k", base_url=running.url) as client:
        answer = await asyncio.to_thread(client.rerank, **REQUEST, top_n=2)
    assert [result.index for result in answer.results] == [1, 2]


@pytest.fixture(scope="module")
def reranker(tmp_path_factory):
    with engines.run_reranker(write_reranker(tmp_path_factory.mktemp("reranker") / "model.gguf")) as url:
        yield url


async def test_targets_without_the_route_are_skipped_and_cost_no_attempt(backend, gateway, llamacpp):
    absent, serving = await backend(fails(404, "Not Found")), await backend(ANSWERS["vllm"])
    targets = [
        (url, {"priority": n}) for n, url in enumerate((absent.url, absent.url, llamacpp, serving.url))
    ]
    config = several_backends(targets, model={"attempts": 1})
    config["backends"]["a"]["type"] = "anthropic"
    config["backends"]["c"] |= {"type": "llamacpp", "api_key": engines.LLAMACPP_KEY}
    config["models"]["none"] = {"targets": ["c"]}
    running = await gateway(config)
    assert (await running.post("/rerank", REQUEST)).headers["x-gateway-backend"] == "d"
    refused = await running.post("/v2/rerank", REQUEST | {"model": "none"})
    assert (refused.status, refused.error["code"]) == (400, "unsupported")
    assert "does not serve rerank" in refused.error["message"] and "--reranking" in refused.error["message"]


@pytest.mark.parametrize(
    "change", [{"query": None}, {"documents": []}, {"documents": "one"}, {"top_n": -1}, {"top_n": "2"}]
)
async def test_a_bad_request_names_its_field(backend, gateway, change):
    running = await gateway(one_backend((await backend()).url))
    answer = await running.post("/v1/rerank", REQUEST | change)
    assert (answer.status, answer.error["param"]) == (400, *change)


@pytest.mark.parametrize("answer", [{}, [{"index": 3, "score": 1}], {"results": [{"index": 0}]}, "<html>"])
async def test_nonsense_from_the_backend_is_a_502(backend, gateway, answer):
    fake = await backend(lambda exchange: exchange.reply(answer))
    running = await gateway(one_backend(fake.url, model={"attempts": 1}))
    assert (await running.post("/v1/rerank", REQUEST)).error["code"] == "bad_backend_response"


async def test_a_token_limit_counts_the_query_with_each_document(backend, gateway):
    fake = await backend({"results": RESULTS})
    keys = {"k": {"key": "secret", "limits": {"tokens_per_minute": 10_000}, "admin": True}}
    running = await gateway(one_backend(fake.url, "vllm", keys=keys))
    assert (await running.post("/v1/rerank", REQUEST | {"query": "word " * 80}, key="secret")).status == 200
    assert 300 < await running.metric("gateway_key_estimated_tokens_total", "secret") < 400
    assert [each.path for each in fake.requests] == ["/v1/rerank"]
