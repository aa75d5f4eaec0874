"""The token routes' own rules. How each engine is asked is tested with its adapter."""

import asyncio
import threading

import pytest

from gateway.tokenization.base import TextTokenizer
from tests.support.gateway import one_backend, several_backends
from tests.support.needs import SMOLLM2
from tests.support.openai_backend import HI, fails, says

LOCAL = {
    "models": {
        "m": {"tokenizer": SMOLLM2, "context_window": 2048},
        "gpt2": {"tokenizer": "openai-community/gpt2"},
        "letters": {"tokenizer": "characters"},
    },
    "default_model": "m",
}
IMAGE = [
    {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AA"}}]}
]
SOURCE = "x-gateway-token-source"


def tokenizes(*tokens):
    return {"/tokenize": {"count": len(tokens), "tokens": tokens, "max_model_len": 99}}


async def test_prompts_single_and_batched_go_there_and_back(gateway):
    running = await gateway(LOCAL)
    one = await running.post("/v1/tokenize", {"prompt": "Hello world", "return_token_strs": True})
    assert one.json == {
        "count": 2,
        "max_model_len": 2048,
        "tokens": [19556, 905],
        "token_strs": ["Hello", "Ġworld"],
    }
    assert (one.headers[SOURCE], one.headers["x-gateway-prompt-tokens"]) == ("local", "2")
    texts = ["Hello world", "", "<|im_end|>🙂"]
    batch = (await running.post("/tokenize", {"prompt": texts})).json
    assert (batch["count"], batch["token_strs"]) == ([len(tokens) for tokens in batch["tokens"]], None)
    assert (await running.post("/detokenize", {"tokens": batch["tokens"]})).json == {
        "prompt": texts,
        "text": texts,
    }
    skipped = await running.post(
        "/v1/detokenize", {"tokens": batch["tokens"][2], "skip_special_tokens": True}
    )
    assert skipped.json["text"] == "🙂"


@pytest.mark.parametrize(
    ("path", "body", "code", "param"),
    [
        ("/tokenize", {}, "invalid_request", "prompt"),
        ("/tokenize", {"prompt": "a", "messages": HI}, "invalid_request", "prompt"),
        ("/tokenize", {"prompt": [1]}, "invalid_request", "prompt"),
        ("/tokenize", {"prompt": ["a"] * 5000}, "invalid_request", "prompt"),
        ("/tokenize", {"prompt": "a", "add_special_tokens": "no"}, "invalid_request", "add_special_tokens"),
        ("/tokenize", {"messages": []}, "invalid_request", "messages"),
        ("/tokenize", {"messages": ["Hi"]}, "invalid_request", "messages"),
        ("/tokenize", {"messages": [{}]}, "invalid_request", "messages[0].role"),
        (
            "/tokenize",
            {"messages": HI, "continue_final_message": True},
            "invalid_request",
            "continue_final_message",
        ),
        ("/v1/chat/completions/render", {"messages": IMAGE}, "unsupported", "messages"),
        ("/tokenize", {"messages": HI, "model": "gpt2"}, "unsupported", "messages"),
        ("/tokenize", {"messages": HI, "chat_template": "{{ 1 }}"}, "unsupported", "chat_template"),
        ("/v1/completions/render", {"prompt": ""}, "invalid_request", "prompt"),
        ("/v1/completions/render", {"prompt": [1] * 2048}, "context_length_exceeded", None),
        ("/v1/completions/render", {"prompt": "a", "max_tokens": 4000}, "invalid_request", "max_tokens"),
        (
            "/v1/chat/completions/render",
            {"messages": HI, "truncate_prompt_tokens": 5},
            "unsupported",
            "truncate_prompt_tokens",
        ),
        ("/detokenize", {}, "invalid_request", "tokens"),
        ("/detokenize", {"tokens": [1.5]}, "invalid_request", "tokens"),
        ("/detokenize", {"tokens": [[1], 2]}, "invalid_request", "tokens"),
        ("/detokenize", {"tokens": [-1]}, "invalid_request", "tokens"),
        ("/detokenize", {"tokens": [2**70]}, "invalid_request", "tokens"),
        ("/detokenize", {"tokens": [49152]}, "invalid_request", "tokens"),
        ("/v1/chat/completions", {"messages": HI}, "unsupported", "model"),
    ],
)
async def test_a_bad_question_is_a_400_that_names_its_field(gateway, path, body, code, param):
    answer = await (await gateway(LOCAL)).post(path, body)
    assert (answer.status, answer.error["code"], answer.error["param"]) == (400, code, param)


async def test_render_info_and_count_routes_agree_with_tokenize(gateway):
    running = await gateway(LOCAL)
    tokens = (await running.post("/tokenize", {"messages": HI})).json["tokens"]
    chat = (await running.post("/v1/chat/completions/render", {"messages": HI, "stream": True})).json
    assert (chat["token_ids"], chat["features"], bool(chat["request_id"])) == (tokens, None, True)
    for prompt in ("Hello world", ["Hello world"], [19556, 905]):
        rendered = (await running.post("/v1/completions/render", {"prompt": prompt})).json
        assert [each["token_ids"] for each in rendered] == [[19556, 905]]
    assert (await running.get("/tokenizer_info?model=m")).json["eos_token"] == "<|im_end|>"
    assert (await running.anthropic().messages.count_tokens(model="m", messages=HI)).input_tokens == len(
        tokens
    )
    assert (await running.openai().responses.input_tokens.count(model="m", input="Hi")).input_tokens == len(
        tokens
    )


async def test_characters_is_always_an_estimate(gateway):
    answer = await (await gateway(LOCAL)).post("/tokenize", {"model": "letters", "prompt": "a🙂"})
    assert (answer.json["tokens"], answer.headers[SOURCE]) == ([97, 0x1F642], "estimate")


async def test_each_model_is_tokenized_by_its_own_engine(backend, gateway):
    config = several_backends([(await backend(routes=tokenizes(n)), {}) for n in (1, 2)], "vllm")
    config["models"] = {"one": {"targets": ["a"]}, "two": {"targets": ["b"]}}
    running = await gateway(config)
    answers = [await running.post("/tokenize", {"model": name, "prompt": "x"}) for name in ("one", "two") * 2]
    assert [answer.json["tokens"] for answer in answers] == [[1], [2], [1], [2]]


async def test_token_routes_fail_over_only_within_the_first_priority(backend, gateway):
    down, peer, other = [await backend(fails(503), routes) for routes in (None, tokenizes(1), tokenizes(2))]
    running = await gateway(several_backends([(down, {}), (peer, {}), (other, {"priority": 1})], "vllm"))
    for number in range(6):
        assert (await running.post("/tokenize", {"prompt": f"x{number}"})).json["tokens"] == [1]
    peer.routes = {}
    assert (await running.post("/tokenize", {"prompt": "y"})).status == 503
    assert (await running.post("/v1/messages/count_tokens", {"messages": HI})).status == 503
    assert other.requests == []


async def test_with_no_source_tokenize_says_what_to_configure_and_counts_are_labelled(backend, gateway):
    running = await gateway(one_backend((await backend()).url))
    refusal = await running.post("/tokenize", {"prompt": "x"})
    assert (refusal.error["code"], "`tokenizer`" in refusal.error["message"]) == ("unsupported", True)
    for path, body in (
        ("/v1/messages/count_tokens", {"messages": HI}),
        ("/v1/responses/input_tokens", {"input": "Hi"}),
    ):
        answer = await running.post(path, body)
        assert (answer.json["input_tokens"] > 0, answer.headers[SOURCE]) == (True, "estimate")


async def test_what_the_tokenizer_cannot_count_goes_to_the_engine(backend, gateway):
    fake = await backend(routes=tokenizes(7, 8, 9))
    running = await gateway(one_backend(fake.url, "vllm", model={"tokenizer": SMOLLM2}))
    assert (await running.post("/tokenize", {"messages": HI})).headers[SOURCE] == "local"
    for body in ({"messages": IMAGE}, {"messages": HI, "chat_template": "{{ 1 }}"}):
        answer = await running.post("/tokenize", body)
        assert (answer.json["tokens"], answer.headers[SOURCE]) == ([7, 8, 9], "engine")
    assert fake.requests[1].json["chat_template"] == "{{ 1 }}"


async def test_what_the_tokenizer_cannot_count_goes_to_the_provider(backend, gateway):
    fake = await backend({"input_tokens": 77})
    running = await gateway(one_backend(fake.url, "anthropic", {"api_key": "k"}, {"tokenizer": SMOLLM2}))
    answer = await running.post("/tokenize", {"messages": IMAGE})
    assert (answer.json["count"], answer.json["tokens"], answer.headers[SOURCE]) == (77, None, "provider")


async def test_a_targets_body_edits_are_counted_as_they_are_generated(backend, gateway):
    fake = await backend(routes=tokenizes(1))
    edits = {"defaults": {"chat_template_kwargs": {"enable_thinking": False}}}
    running = await gateway(several_backends([(fake, {"body": edits})], "vllm"))
    await running.post("/tokenize", {"messages": HI})
    assert fake.requests[0].json["chat_template_kwargs"] == {"enable_thinking": False}


async def test_other_requests_flow_while_a_million_tokens_are_counted(backend, gateway, monkeypatch):
    entered, may_finish, count = threading.Event(), threading.Event(), TextTokenizer.count

    def held_when_large(self, query, *model):
        if len(query.messages[0]["content"]) > 1000:
            entered.set()
            assert may_finish.wait(20)
        return count(self, query, *model)

    monkeypatch.setattr(TextTokenizer, "count", held_when_large)
    running = await gateway(one_backend((await backend(says())).url, model={"tokenizer": SMOLLM2}))
    large = asyncio.create_task(running.chat(messages=[{"role": "user", "content": "word " * 1_000_000}]))
    await asyncio.to_thread(entered.wait, 20)
    assert ((await running.get("/health")).status, (await running.chat(stream=True)).status) == (200, 200)
    may_finish.set()
    assert int((await large).headers["x-gateway-prompt-tokens"]) > 1_000_000


async def test_ids_outside_a_local_vocabulary_are_not_rendered(gateway):
    running = await gateway(LOCAL)
    answer = await running.post("/v1/completions/render", {"prompt": [[1], [49152]]})
    assert (answer.status, answer.error["param"]) == (400, "prompt")
    assert (await running.post("/v1/completions/render", {"prompt": [49151]})).status == 200


async def test_the_failures_of_a_borrowed_tokenizer_name_its_backend(backend, gateway):
    lender, own = await backend(fails(401)), await backend(routes=tokenizes(7))
    config = one_backend(own.url, "vllm", model={"tokenizer": "backend:lender", "attempts": 1})
    config["backends"]["lender"] = {"type": "vllm", "url": lender.url}
    config["models"]["alone"] = {"tokenizer": "backend:lender"}
    config["models"]["two"] = {"targets": [{"backend": "b", "tokenizer": "backend:lender"}]}
    config["models"]["two"]["targets"].append({"backend": "b", "weight": 0})
    running = await gateway(config)

    async def ask(model):
        return await running.post("/tokenize", {"model": model, "prompt": "Hi"})

    for model in ("m", "alone"):
        answer = await ask(model)
        assert (answer.status, answer.error["code"]) == (502, "backend_auth_failed")
        assert "'lender'" in answer.error["message"]
    assert (await ask("two")).json["tokens"] == [7]
    await lender.stop()
    assert "'lender'" in (await ask("m")).error["message"]
