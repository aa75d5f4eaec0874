"""Local answers against those recorded from real vLLM and llama.cpp servers."""

import json

import pytest

from gateway.core.errors import GatewayError
from gateway.core.tokens import PromptQuery
from gateway.tokenization.loading import load_tokenizer
from gateway.tokenization.styles import LLAMACPP
from tests.support.needs import ROOT
from tests.support.tokenizers import chat_query, hub_folder, hub_tokenizer, write_bos_variant


def recorded(engine, path, field, status=200):
    """The model, request and answer of each plain exchange on `path` whose request has `field`."""
    cases = []
    for line in (ROOT / f"tests/data/engines/{engine}.jsonl").read_text().splitlines():
        record = json.loads(line)
        body, response = record["request"]["body"], record["response"]
        wanted = record["request"]["path"] == path and response["status"] == status
        if wanted and isinstance(body, dict) and field in body and not body.get("stream"):
            answer = json.loads(response["body_text"])
            cases.append(pytest.param(record["model"], body, answer, id=f"{engine}:{record['name']}"))
    assert cases
    return cases


def each(cases):
    return pytest.mark.parametrize(("model", "body", "answer"), cases)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {"smollm2": hub_folder(), "smollm2-bos": write_bos_variant(tmp_path_factory.mktemp("bos"))}


@pytest.fixture(scope="module")
def models(folders):
    return {name: load_tokenizer(str(folder)) for name, folder in folders.items()}


@pytest.fixture(scope="module")
def on_llamacpp(folders):
    return {name: load_tokenizer(str(folder), style=LLAMACPP) for name, folder in folders.items()}


@each(recorded("vllm-render", "/tokenize", "prompt"))
def test_vllm_prompts(models, model, body, answer):
    if "messages" in body:
        query = chat_query(body)
    else:
        special = body.get("add_special_tokens", True) not in (False, "false")
        strs = body.get("return_token_strs", False)
        query = PromptQuery(prompt=body["prompt"], add_special_tokens=special, return_token_strs=strs)
    result = models[model].tokenize(query)
    assert (result.tokens, result.token_strs) == (answer["tokens"], answer["token_strs"])


@each(recorded("vllm-render", "/tokenize", "messages") + recorded("vllm-cpu", "/tokenize", "messages"))
def test_vllm_chats(models, model, body, answer):
    result = models[model].tokenize(chat_query(body))
    assert (result.tokens, result.token_strs) == (answer["tokens"], answer["token_strs"])
    assert (result.count, result.origin) == (answer["count"], "local")


@each(recorded("vllm-render", "/tokenize", "messages", status=400))
def test_vllm_refusals(models, model, body, answer):
    if "chat_template" in body:  # Whether to trust one is the engine's setting.
        assert models[model].count(chat_query(body)).origin == "estimate"
        return
    with pytest.raises(GatewayError) as caught:
        models[model].count(chat_query(body))
    assert caught.value.status == 400


@each(recorded("vllm-render", "/v1/chat/completions/render", "messages"))
def test_vllm_rendering_for_generation(models, model, body, answer):
    assert models[model].tokenize(chat_query(body)).tokens == answer["token_ids"]


@each(recorded("llamacpp", "/apply-template", "messages"))
def test_llamacpp_prompts(on_llamacpp, model, body, answer):
    assert on_llamacpp[model].render(chat_query(body)) == answer["prompt"]


@each(recorded("llamacpp", "/v1/chat/completions", "messages"))
def test_llamacpp_usage(on_llamacpp, model, body, answer):
    result = on_llamacpp[model].count(chat_query(body))
    assert (result.count, result.origin, result.tokens) == (answer["usage"]["prompt_tokens"], "local", None)


def test_tokenizer_info():
    lines = (ROOT / "tests/data/engines/vllm-render.jsonl").read_text().splitlines()
    record = next(record for record in map(json.loads, lines) if record["name"] == "tokenizer_info")
    expected, info = json.loads(record["response"]["body_text"]), hub_tokenizer().info()
    of_the_server = {"tokenizer_class", "name_or_path", "is_local", "local_files_only", "backend"}
    for name in expected.keys() - of_the_server - {"errors", "truncation_side"}:
        assert info[name] == expected[name], name
