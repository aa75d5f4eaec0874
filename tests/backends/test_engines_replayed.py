"""Recordings of real engines, replayed through the gateway."""

import pytest

from gateway.core.tokens import PromptQuery
from tests.support.gateway import one_backend
from tests.support.recordings import lookups, named, recordings, variant_of
from tests.support.tokenizers import hub_tokenizer

VLLM_DEFAULTS = {"return_token_strs": False, "skip_special_tokens": False}


@pytest.fixture
def replay(backend, gateway):
    """A gateway that serves any name from one fake engine."""

    async def start(type, routes):
        fake = await backend(routes=routes)
        return await gateway(one_backend(fake.url, type) | {"models": {"*": {"targets": ["b"]}}}), fake

    return start


@pytest.mark.parametrize("type", ["vllm", "openai"])
async def test_vllm_gets_each_tokenize_request_and_its_answer_is_kept(replay, type):
    running, fake = await replay(type, {})
    cases = named("vllm-render", r"tokenize_(chat_.*|prompt_(?!list|ids|null).*|over_context|unknown_model)")
    assert len(cases) > 80

    for recording in cases:
        fake.routes["/tokenize"], fake.requests = recording, []
        answer = await running.post("/tokenize", recording.body)

        assert answer.status == recording.status, recording.name
        if recording.status == 200:
            assert answer.json == recording.json, recording.name
        for request in fake.requests:  # None, if the gateway refused it or had the answer.
            assert VLLM_DEFAULTS | request.json == VLLM_DEFAULTS | recording.body, recording.name


async def test_a_list_of_prompts_is_one_call_each(replay):
    cases = {
        each.body["prompt"]: each for each in named("vllm-render", "tokenize_prompt_(plain|empty|unicode)")
    }
    running, _ = await replay(
        "vllm", {"/tokenize": lambda exchange: cases[exchange.json["prompt"]](exchange)}
    )

    answer = await running.post("/tokenize", {"model": "m", "prompt": list(cases)})

    assert answer.json["tokens"] == [recording.json["tokens"] for recording in cases.values()]


@pytest.mark.parametrize(("type", "engine"), [("vllm", "vllm-render"), ("llamacpp", "llamacpp")])
async def test_detokenizing_gives_the_engines_text(replay, type, engine):
    running, fake = await replay(type, {})
    for recording in named(engine, "detokenize_(normal|empty|special|partial_utf8.*)"):
        fake.routes["/detokenize"] = recording
        text = recording.json.get("prompt", recording.json.get("content"))
        assert (await running.post("/detokenize", recording.body)).json == {"prompt": text, "text": text}


async def test_llamacpps_rendered_chat_counts_as_its_usage_did(replay):
    """Its rendered prompts were not tokenized on record, so a local tokenizer stands in for that step."""

    def tokenize(exchange):
        bos = [0] if exchange.json["add_special"] and exchange.json["model"] == "smollm2-bos" else []
        ids = hub_tokenizer().tokenize(PromptQuery(prompt=exchange.json["content"])).tokens
        return exchange.reply({"tokens": bos + ids})

    running, fake = await replay("llamacpp", lookups("llamacpp") | {"/tokenize": tokenize})
    cases = named("llamacpp", "usage_chat_.*")
    assert len(cases) == 12

    for usage in cases:
        template = recordings("llamacpp")[usage.name.replace("usage_chat", "apply_template")]
        fake.routes |= lookups("llamacpp", variant_of(usage)) | {"/apply-template": template}
        answer = await running.post("/tokenize", template.body)

        assert fake.requests[-2].json == template.body
        assert answer.json["count"] == usage.json["usage"]["prompt_tokens"], usage.name


@pytest.mark.parametrize(("type", "engine"), [("vllm", "vllm-cpu"), ("llamacpp", "llamacpp")])
async def test_generations_pass_unchanged(replay, type, engine):
    running, fake = await replay(type, {})
    kinds = "plain|stream_usage|n2|n2_stream_usage|stop|logprobs|token_ids|batch|unknown_field"
    for recording in named(engine, f"(chat|completion)_({kinds})"):
        fake.routes[recording.path] = recording
        answer = await running.post(recording.path, recording.body)
        assert (fake.requests[-1].json, answer.body.decode()) == (recording.body, recording.text), (
            recording.name
        )


@pytest.mark.parametrize(("type", "engine"), [("vllm", "vllm-cpu"), ("llamacpp", "llamacpp")])
async def test_an_engines_overflow_has_the_one_code(replay, type, engine):
    running, fake = await replay(type, {})
    for recording in named(engine, "(chat|completion)_overflow.*"):
        fake.routes[recording.path] = recording
        answer = await running.post(recording.path, recording.body)
        assert (answer.status, answer.error["code"]) == (400, "context_length_exceeded"), recording.name
