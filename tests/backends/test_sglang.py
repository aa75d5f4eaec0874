"""The SGLang adapter. There are no recordings of SGLang: these shapes were read in its source (1.0.1)."""

import pytest

from gateway.core.errors import GatewayError
from gateway.core.tokens import ChatQuery, PromptQuery
from tests.support.openai_backend import HI
from tests.support.recordings import adapter

BEGUN = [*HI, {"role": "assistant", "content": "Hello, I"}]
ROUTES = {
    "/tokenize": {"tokens": [5, 6], "count": 2, "max_model_len": 10**30},
    "/detokenize": {"text": "Hi"},
    "/v1/models": {"data": [{"id": "org/model", "owned_by": "sglang", "max_model_len": 4096}]},
}


@pytest.fixture
async def fake(backend):
    return await backend(routes=dict(ROUTES))


@pytest.fixture
def engine(cleanup, fake):
    return adapter(cleanup, "sglang", fake.url)


async def test_the_window_is_the_servers_and_not_the_tokenizers(engine, fake):
    for _ in range(2):
        assert (await engine.tokenizer.tokenize(PromptQuery(prompt="Hi"), "m", {})).max_model_len == 4096
    assert len(fake.lookups) == 1


async def test_tokens_come_without_a_window_when_that_cannot_be_had(engine, fake):
    fake.routes["/v1/models"] = lambda exchange: exchange.reply("", 503)
    result = await engine.tokenizer.tokenize(PromptQuery(prompt="Hi"), "m", {})
    assert (result.tokens, result.max_model_len) == ([5, 6], None)


async def test_a_listing_that_hangs_is_given_up_and_not_asked_for_each_time(engine, fake):
    fake.routes["/v1/models"] = lambda exchange: exchange.until_closed()
    for _ in range(2):
        assert (await engine.tokenizer.tokenize(PromptQuery(prompt="Hi"), "m", {})).tokens == [5, 6]
    assert len(fake.lookups) == 1


@pytest.mark.parametrize(
    ("options", "sent"),
    [
        ({}, {}),
        ({"add_generation_prompt": False}, {"add_generation_prompt": False}),
        ({"add_special_tokens": False}, {"add_special_tokens": False, "add_generation_prompt": True}),
        ({"continue_final_message": True, "add_generation_prompt": False}, {"continue_final_message": True}),
    ],
)
async def test_options_are_sent_in_the_form_that_it_honours(engine, fake, options, sent):
    await engine.tokenizer.tokenize(ChatQuery(messages=BEGUN, **options), "m", {})
    assert fake.requests[0].json == {"model": "m", "messages": BEGUN, **sent}


@pytest.mark.parametrize(
    ("query", "param"),
    [
        (PromptQuery(prompt="Hi", return_token_strs=True), "return_token_strs"),
        (ChatQuery(messages=HI, extra={"chat_template": "x"}), "chat_template"),
        (ChatQuery(messages=HI, continue_final_message=True), "continue_final_message"),
        (
            ChatQuery(messages=BEGUN, continue_final_message=True, add_special_tokens=True),
            "add_special_tokens",
        ),
    ],
)
async def test_what_it_would_ignore_is_refused(engine, query, param):
    with pytest.raises(GatewayError) as raised:
        await engine.tokenizer.tokenize(query, "m", {})
    assert (raised.value.code, raised.value.param) == ("unsupported", param)


@pytest.mark.parametrize("skip", [False, True])
async def test_its_own_default_of_skipping_special_tokens_never_applies(engine, fake, skip):
    assert await engine.tokenizer.detokenize([5, 6], skip, "m", {}) == "Hi"
    assert fake.requests[0].json["skip_special_tokens"] is skip
