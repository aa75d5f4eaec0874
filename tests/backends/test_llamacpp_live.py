"""The gateway in front of a real llama.cpp."""

import pytest

from tests.support.engines import LLAMACPP_KEY, run_llamacpp
from tests.support.gateway import one_backend
from tests.support.openai_backend import HI
from tests.support.recordings import recordings
from tests.support.tokenizers import BOS_TEMPLATE

VLLM = recordings("vllm-render")


@pytest.fixture(scope="module")
def llamacpp_with_bos():
    """As `smollm2-bos` of the recordings: the tokenizer adds a BOS, and the template prints one too."""
    overrides = "tokenizer.ggml.pre=str:smollm,tokenizer.ggml.add_bos_token=bool:true"
    overrides += ",tokenizer.ggml.bos_token_id=int:0"
    with run_llamacpp("--override-kv", overrides, "--chat-template-file", BOS_TEMPLATE) as url:
        yield url


@pytest.fixture
def in_front_of(gateway):
    return lambda url: gateway(one_backend(url, "llamacpp", {"api_key": LLAMACPP_KEY}))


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
