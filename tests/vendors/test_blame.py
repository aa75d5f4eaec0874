"""Whose fault a failure is, and what follows from that."""

import typing

import pytest
from openai.types.responses import ResponseError

from gateway.routing import health
from tests.support.backend import sse
from tests.support.gateway import one_backend, several_backends
from tests.support.openai_backend import HI, fails, says
from tests.support.providers import openai_server, serve

FALLBACK = {"priority": 1}
KEYS = {name: {"key": f"key-of-{name}", "admin": True} for name in ("ann", "bob")}


def answers(status, message, headers=None, **fields):
    return lambda exchange: exchange.reply({"error": {"message": message, **fields}}, status, headers)


@pytest.fixture
def with_fallback(backend, gateway):
    async def start(handler, type="openai", **top):
        first, second = await backend(handler), await backend(openai_server)
        return first, second, await gateway(several_backends([(first, {}), (second, FALLBACK)], type, **top))

    return start


NOT_THE_REQUESTS = [
    (400, "Insufficient account balance", None),
    (400, "Your credit is exhausted", None),
    (400, "Budget has been exceeded!", None),
    (400, "The model `x` has been deprecated", None),
    (400, "Publisher Model `a/b` is not servable in region us-east1.", None),
    (400, "Access to Anthropic models is not allowed from unsupported countries", None),
    (400, "No", "model_not_supported"),
    (402, "Insufficient Balance", None),
    (400, "Your credit balance is too low to access the Anthropic API.", None),
    (400, "You have reached your specified API usage limits.", None),
    (429, "You exceeded your current quota, please check your plan.", "insufficient_quota"),
    (403, "Your team has either used all available credits or reached its monthly spending limit.", None),
    (429, "Request too large for gpt-4o on tokens per min (TPM): Limit 30000.", "rate_limit_exceeded"),
    (400, "This organization has been disabled.", None),
    (400, "Incorrect API key provided: xa***. You can obtain one from the console.", None),
    (400, "API key not valid. Please pass a valid API key.", None),
    (400, "API key expired. Please renew the API key.", None),
    (400, "Sorry, your account balance is insufficient", None),
    (400, "User location is not supported for the API use.", None),
    (403, "You don't have access to the model with the specified model ID.", None),
    (404, "The model `gpt-3` has been deprecated.", "model_not_found"),
    (404, "model: claude-2.1", None),
    (404, "The API deployment for this resource does not exist.", "DeploymentNotFound"),
    (400, "The model `llama3-70b-8192` has been decommissioned and is no longer supported.", None),
    (400, "Invalid model: mistral-tiny-2312", None),
    (400, "The provided model identifier is invalid.", None),
    (413, "Request too large for model `x` on tokens per minute (TPM): Limit 6000.", "rate_limit_exceeded"),
    *((status, "It broke", None) for status in (404, 409, 410, 418, 424, 451, 498, 501, 520, 522, 599)),
]


@pytest.mark.parametrize(("status", "message", "code"), NOT_THE_REQUESTS)
async def test_the_fallback_answers_and_the_target_is_not_asked_again(with_fallback, status, message, code):
    first, second, running = await with_fallback(answers(status, message, code=code))
    assert (await running.chat()).headers["x-gateway-backend"] == "b"
    second.handler = fails(503)
    assert (await running.chat()).status == 503
    assert (len(first.requests), len(second.requests)) == (2, 3)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("code", [402, "402", "insufficient_quota", "model_not_found", "something_new"])
async def test_so_it_does_for_an_error_in_a_200_or_a_stream(with_fallback, code, stream):
    error = {"error": {"message": "No", "code": code}}
    _, _, running = await with_fallback(
        lambda exchange: exchange.stream([sse(error)]) if stream else exchange.reply(error)
    )
    answer = await running.chat(stream=stream)
    assert (answer.status, answer.headers["x-gateway-backend"]) == (200, "b")


@pytest.mark.parametrize(
    ("status", "message", "code"),
    [
        (400, "messages.0.role: Input should be 'user'", None),
        (400, "The prompt triggered the content management policy.", "content_filter"),
        (403, "This model requires moderation. Your input was flagged for harassment.", None),
        (404, "Item with id 'rs_1' not found.", None),
        (404, "No such File object: file-1", None),
    ],
)
async def test_the_requests_own_fault_is_returned_once(with_fallback, status, message, code):
    first, second, running = await with_fallback(
        answers(status, message, {"x-should-retry": "false"}, code=code)
    )
    answer = await running.post("/v1/responses", {"model": "m", "input": "Hi"})
    assert (answer.status, answer.error["message"], len(first.requests), second.requests) == (
        status,
        message,
        1,
        [],
    )


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("code", typing.get_args(ResponseError.model_fields["code"].annotation))
async def test_a_failed_response_is_judged_by_its_code(with_fallback, code, stream):
    failed = {"id": "resp_1", "status": "failed", "output": [], "error": {"code": code, "message": "No"}}
    event = sse({"type": "response.failed", "response": failed}, "response.failed")
    first, _, running = await with_fallback(
        lambda exchange: exchange.stream([event]) if stream else exchange.reply(failed)
    )
    answer = await running.post("/v1/responses", {"model": "m", "input": "Hi", "stream": stream})
    is_transient = code in ("server_error", "rate_limit_exceeded", "vector_store_timeout")
    assert (answer.status, len(first.requests)) == (200 if is_transient else 400, 1)


@pytest.mark.parametrize(
    ("code", "status"),
    [("moderation_blocked", 400), ("missing_required_parameter", 400), ("invalid_upstream_response", 200)],
)
async def test_so_is_an_error_in_a_200_whose_code_no_sdk_lists(with_fallback, code, status):
    _, _, running = await with_fallback({"error": {"code": code, "message": "No"}})
    assert (await running.chat()).status == status


async def test_one_client_cannot_cool_a_target_down_but_two_do(with_fallback, monkeypatch, caplog):
    monkeypatch.setattr(health, "REFUSAL_PAUSE", 3600)
    first, second, running = await with_fallback(fails(402), keys=KEYS)
    for name, calls in [*zip(["ann"] * 5, range(1, 6), strict=True), ("bob", 6), ("ann", 6), ("bob", 6)]:
        assert (await running.chat(f"key-of-{name}")).status == 200
        assert len(first.requests) == calls
    assert caplog.text.count("last resort") == 1

    first.handler, second.handler = says(), fails(500)
    assert (await running.chat("key-of-ann")).headers["x-gateway-backend"] == "a"
    second.handler = says()
    assert (await running.chat("key-of-ann")).headers["x-gateway-backend"] == "a"


async def test_an_account_without_credit_is_left_with_all_its_models(backend, gateway):
    fake, other = await backend(fails(402)), await backend(says())
    config = several_backends([(fake, {}), (other, {"priority": 2})])
    config["models"]["m"]["targets"].append({"backend": "a", "model": "smaller", "priority": 1})
    assert (await (await gateway(config)).chat()).status == 200
    assert len(fake.requests) == 1


async def test_advice_against_a_retry_rules_out_that_target_only(with_fallback):
    first, second, running = await with_fallback(fails(500, headers={"x-should-retry": "false"}))
    assert (await running.chat()).status == 200
    second.handler = first.handler
    answer = await running.chat()
    assert (answer.status, answer.headers["x-should-retry"]) == (500, "false")
    assert (len(first.requests), len(second.requests)) == (2, 2)


async def test_advice_to_retry_is_followed(backend, gateway):
    fake = await backend(fails(409, headers={"x-should-retry": "true", "retry-after-ms": "1"}))
    answer = await (await gateway(one_backend(fake.url))).chat()
    assert (answer.status, answer.headers["x-should-retry"], len(fake.requests)) == (409, "true", 3)


async def test_a_wait_in_milliseconds_is_obeyed_and_passed_on_in_both_forms(backend, gateway):
    fake = await backend(fails(429, headers={"retry-after-ms": "20500.5"}))
    running = await gateway(one_backend(fake.url))
    answer = await running.chat()
    assert 10_000 < int(answer.headers["retry-after-ms"]) <= 20_501
    assert int(answer.headers["retry-after"]) == -(-int(answer.headers["retry-after-ms"]) // 1000)
    assert ((await running.chat()).status, len(fake.requests)) == (429, 1)


@pytest.mark.parametrize(
    ("message", "is_overflow"),
    [
        ("Invalid request: Your request exceeded model token limit: 262144", True),
        ("This model's maximum prompt length is 131072 but the request contains 140000 tokens.", True),
        ("Prompt contains 40000 tokens, too large for model with 32768 maximum context length", True),
        ("Please reduce the length of the messages or completion.", True),
        ("Your input exceeds the context window of this model.", True),
        ("Input tokens exceed the configured limit of 272000 tokens.", True),
        ("The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).", True),
        ("The prompt is too long: 200000, model maximum context length: 131071", True),
        ("Input validation error: `inputs` tokens + `max_new_tokens` must be <= 8193.", True),
        ("Range of input length should be [1, 129024]", True),
        ("invalid params, context window exceeds limit (2013)", True),
        ("Prompt exceeds max length", True),
        ("too many tokens: total number of tokens in the prompt cannot exceed 4081", True),
        ("Input length 300 exceeds the maximum allowed input length of 200 tokens", True),
        ("Total message token length exceed model limit", True),
        ("Image input exceeds the maximum size of 5 MB", False),
        ("max_tokens exceeds the model token limit of 8192 for output", False),
        ("Input is too long for requested model.", True),
        ("Invalid 'user': string too long. Expected a string with maximum length 64.", False),
        ("max_tokens: 32000 > 8192, which is the maximum allowed number of output tokens", False),
        ("The input tokens exceed your limit of 30,000 input tokens per minute.", False),
    ],
)
async def test_an_overflow_is_recognised_in_each_vendors_words(backend, gateway, message, is_overflow):
    answer = await (await gateway(one_backend((await backend(fails(400, message))).url))).chat()
    assert (answer.error["code"] == "context_length_exceeded") == is_overflow


@pytest.mark.parametrize(("message", "status"), [("Not Found", 200), ("model: claude-9", 404)])
async def test_a_claude_server_without_the_count_route_gives_an_estimate(backend, gateway, message, status):
    _, running = await serve(backend, gateway, "anthropic", fails(404, message))
    answer = await running.post("/v1/messages/count_tokens", {"model": "m", "messages": HI})
    assert (answer.status, answer.headers.get("x-gateway-token-source")) == (
        status,
        "estimate" if status == 200 else None,
    )


async def test_a_placeholder_key_is_redacted_only_as_a_word(backend, gateway):
    fake = await backend(fails(400, "max_tokens is wrong for the key 'x'"))
    answer = await (await gateway(one_backend(fake.url, backend={"api_key": "x"}))).chat()
    assert answer.error["message"] == "max_tokens is wrong for the key '[redacted]'"
