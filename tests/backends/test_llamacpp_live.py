"""The gateway in front of a real llama.cpp."""

import pytest

from tests.support.engines import LLAMACPP_KEY, run_llamacpp
from tests.support.gateway import one_backend
from tests.support.needs import SMOLLM2
from tests.support.openai_backend import HI
from tests.support.recordings import recordings
from tests.support.tokenizers import BOS_TEMPLATE

VLLM = recordings("vllm-render")
BEGUN = [*HI, {"role": "assistant", "content": "Yo"}]
TWO_PROMPTS = ["Hello world", "a b c d e f g h"]


@pytest.fixture(scope="module")
def llamacpp_with_bos():
    """As `smollm2-bos` of the recordings: the tokenizer adds a BOS, and the template prints one too."""
    overrides = "tokenizer.ggml.pre=str:smollm,tokenizer.ggml.add_bos_token=bool:true"
    overrides += ",tokenizer.ggml.bos_token_id=int:0"
    with run_llamacpp("--override-kv", overrides, "--chat-template-file", BOS_TEMPLATE) as url:
        yield url


@pytest.fixture
def in_front_of(gateway):
    return lambda url, **model: gateway(one_backend(url, "llamacpp", {"api_key": LLAMACPP_KEY}, model))


@pytest.mark.parametrize("name", ["default", "assistant_last", "kwargs", "tools", "tool_calls"])
async def test_a_chat_tokenizes_as_it_generates(llamacpp_with_bos, in_front_of, name):
    running = await in_front_of(llamacpp_with_bos)
    body = VLLM[f"tokenize_chat_{name}"].body | {"model": "m"}

    tokenized = await running.post("/tokenize", body)
    generated = await running.chat(**body, max_tokens=1)

    assert tokenized.json["count"] == generated.json["usage"]["prompt_tokens"]
    assert tokenized.json["tokens"][:2] == [0, 1]
    assert (tokenized.json["max_model_len"], tokenized.headers["x-gateway-token-source"]) == (2048, "engine")


@pytest.mark.parametrize(
    "name",
    [
        "prompt_plain",
        "prompt_empty",
        "prompt_add_special_tokens_false",
        "chat_special_false",
        "chat_gen_prompt_false",
    ],
)
async def test_options_mean_what_they_do_on_vllm(llamacpp, llamacpp_with_bos, in_front_of, name):
    for variant, url in (("", llamacpp), ("bos/", llamacpp_with_bos)):
        recording = VLLM[f"{variant}tokenize_{name}"]
        # Left to itself, llama.cpp would tell the template not to think, and vLLM would not.
        body = recording.body | {"model": "m", "chat_template_kwargs": {"enable_thinking": True}}
        answer = await (await in_front_of(url)).post("/tokenize", body)
        assert answer.json["tokens"] == recording.json["tokens"]


async def test_detokenizing_gives_the_text_back(llamacpp, in_front_of):
    running, texts = await in_front_of(llamacpp), ["héllo 🙂 你好", "", "<|im_start|>x = 1\n\ty"]
    tokens = (await running.post("/tokenize", {"prompt": texts})).json["tokens"]
    assert (await running.post("/detokenize", {"tokens": tokens})).json["text"] == texts


async def test_bad_input_is_a_400_and_is_not_retried(llamacpp, in_front_of):
    running = await in_front_of(llamacpp)
    image = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]

    answers = [await running.post("/detokenize", {"tokens": [bad]}) for bad in (49152, -1, 2**32 + 905)]
    answers += [await running.chat(messages=image), await running.chat(tools=[{"type": "nope"}])]

    assert [answer.status for answer in answers] == [400] * 5
    assert await running.metric("gateway_attempts_total", outcome="server_error") == 0
    assert (await running.post("/detokenize", {"tokens": [19556, 905]})).json["text"] == "Hello world"


async def test_it_generates_no_more_than_the_gateway_read(llamacpp, in_front_of):
    running = await in_front_of(llamacpp)

    chat = await running.chat(messages=HI, max_tokens=1, n_predict=5)
    text = await running.post(
        "/v1/completions", {"prompt": "1 2", "max_tokens": 1, "max_completion_tokens": 5}
    )

    assert [answer.json["usage"]["completion_tokens"] for answer in (chat, text)] == [1, 1]


async def test_it_describes_its_tokenizer(llamacpp, in_front_of):
    info, recorded = (
        (await (await in_front_of(llamacpp)).get("/tokenizer_info")).json,
        VLLM["tokenizer_info"].json,
    )
    assert all(info[name] == recorded[name] for name in ("bos_token", "eos_token", "chat_template"))


@pytest.mark.parametrize(
    "body",
    [
        {"messages": BEGUN, "continue_final_message": False},
        {"messages": BEGUN, "add_generation_prompt": True},
        {"messages": HI, "continue_final_message": True, "add_generation_prompt": False},
    ],
)
async def test_a_local_tokenizer_refuses_the_options_that_it_would_ignore(llamacpp, in_front_of, body):
    local, remote = await in_front_of(llamacpp, tokenizer=SMOLLM2), await in_front_of(llamacpp)
    refusal = (await remote.post("/tokenize", body)).error
    assert refusal["code"] == "unsupported"
    for path in ("/tokenize", "/v1/chat/completions/render"):
        assert (await local.post(path, body)).json == {"error": refusal}
    generated = await local.chat(**body, max_tokens=1)
    assert int(generated.headers["x-gateway-prompt-tokens"]) == generated.json["usage"]["prompt_tokens"]


@pytest.mark.parametrize(
    ("body", "tokenizer", "recorded", "charged"),
    [
        ({"prompt": TWO_PROMPTS}, SMOLLM2, [10, 4], 14),
        ({"prompt": TWO_PROMPTS, "stream": True}, None, [10, 4], 14),
        ({"prompt": TWO_PROMPTS, "n": 2, "stream": True}, None, [10, 8], 18),
        ({"prompt": "Hello world", "n": 2}, None, [2, 4], 6),
        ({"prompt": "Hello world", "n": 2, "stream": True}, None, [2, 4], 6),
    ],
)
async def test_usage_covers_every_prompt_and_choice(
    llamacpp, in_front_of, body, tokenizer, recorded, charged
):
    running = await in_front_of(llamacpp, tokenizer=tokenizer, price={"input": 10**6, "output": 10**6})
    await running.post("/v1/completions", {**body, "max_tokens": 2, "ignore_eos": True})
    name = "gen_ai_client_token_usage_sum"
    assert [await running.metric(name, gen_ai_token_type=kind) for kind in ("input", "output")] == recorded
    assert await running.metric("gateway_cost_usd_total") == pytest.approx(charged)


async def test_what_it_does_not_report_of_a_batch_is_charged_but_not_recorded(llamacpp, in_front_of):
    running = await in_front_of(llamacpp, price={"input": 10**6, "output": 10**6})
    body = {"prompt": TWO_PROMPTS, "max_tokens": 8, "grammar": 'root ::= "a"'}
    one = (await running.post("/v1/completions", body)).json["usage"]
    assert await running.metric("gen_ai_client_token_usage_count") == 0
    assert await running.metric("gateway_cost_usd_total") > one["total_tokens"]


async def test_prompt_ids_that_it_would_wrap_round_are_refused(llamacpp, in_front_of):
    running, wraps = await in_front_of(llamacpp), 2**32 + 905
    for prompt in ([wraps], [[1], [wraps]], ["Hi", wraps], [905 - 2**32]):
        answer = await running.post("/v1/completions", {"prompt": prompt, "max_tokens": 1})
        assert (answer.status, answer.error["param"]) == (400, "prompt")
    assert (await running.post("/v1/embeddings", {"input": [wraps]})).error["param"] == "input"
    assert (await running.post("/v1/completions", {"prompt": [905], "max_tokens": 1})).status == 200
