"""`gateway.tokens`, as its users import it."""

import asyncio
import subprocess
import sys

import pytest

from gateway import tokens
from gateway.tokens import LocalTokenizer, RemoteTokenizer
from tests.support.backend import free_port
from tests.support.engines import LLAMACPP_KEY
from tests.support.openai_backend import HI, fails
from tests.support.recordings import lookups, recordings
from tests.support.tokenizers import hub_folder, hub_tokenizer

RENDER = recordings("vllm-render")
BEGUN = [*HI, {"role": "assistant", "content": "Hello, I"}]


@pytest.fixture
def local():
    hub_tokenizer()  # Keeps it loaded between tests.
    return LocalTokenizer.load(hub_folder())


@pytest.fixture
def remote(cleanup, backend):
    async def start(handler, **options):
        fake = await backend(handler, lookups("vllm-render"))
        tokenizer = RemoteTokenizer(engine="vllm", url=fake.url, model="smollm2", **options)
        return await cleanup.enter_async_context(tokenizer), fake

    return start


async def test_a_local_tokenizer_gives_vllms_tokens(local):
    result = await local.tokenize(messages=HI, return_token_strs=True)

    recorded = RENDER["tokenize_chat_token_strs_true"].json
    assert (result.tokens, result.token_strs) == (recorded["tokens"], recorded["token_strs"])
    assert (result.count, result.source, await local.healthy()) == (31, "local", True)
    assert (await local.info())["eos_token"] == "<|im_end|>"


async def test_lists_keep_their_order(local):
    prompts = [f"héllo {number} 🙂" for number in range(40)]
    results = await local.tokenize(prompts)
    assert await local.detokenize([result.tokens for result in results]) == prompts
    assert (await local.tokenize([]), await local.detokenize([])) == ([], "")


def test_a_stream_is_detokenized(local):
    stream = local.detokenize_stream(prompt_tokens=[], skip_special_tokens=True)
    assert stream.push([19556, 905]) + stream.finish() == "Hello world"


async def test_a_chat_is_rendered_as_the_named_engine_would(local):
    as_llamacpp = LocalTokenizer.load(hub_folder(), engine="llamacpp")
    assert [(await each.tokenize(messages=BEGUN)).count for each in (local, as_llamacpp)] == [40, 34]


@pytest.mark.parametrize(
    "call",
    [
        lambda tokenizer: tokenizer.tokenize(),
        lambda tokenizer: tokenizer.tokenize("Hi", messages=HI),
        lambda tokenizer: tokenizer.tokenize(["Hi", 5]),
        lambda tokenizer: tokenizer.tokenize(b"Hi"),
        lambda tokenizer: tokenizer.tokenize("a\ud83d"),
        lambda tokenizer: tokenizer.tokenize("Hi", add_generation_prompt=False),
        lambda tokenizer: tokenizer.tokenize("Hi", add_special_tokens="no"),
        lambda tokenizer: tokenizer.tokenize(messages="Hi"),
        lambda tokenizer: tokenizer.tokenize(messages=HI, size=1),
        lambda tokenizer: tokenizer.tokenize(messages=HI, is_stand_in=True),
        lambda tokenizer: tokenizer.tokenize(messages=[{"role": "user", "content": object()}]),
        lambda tokenizer: tokenizer.detokenize([1.5]),
        lambda tokenizer: tokenizer.detokenize([[1], [-1]]),
    ],
)
async def test_bad_input_is_the_same_error_from_both_kinds(local, remote, call):
    for tokenizer in (local, (await remote({"prompt": "", "count": 1, "tokens": [1]}))[0]):
        with pytest.raises(tokens.InvalidInputError):
            await call(tokenizer)


@pytest.mark.parametrize(
    "make",
    [
        lambda: LocalTokenizer.load("/no/such/folder"),
        lambda: LocalTokenizer.load("characters", engine="ollama"),
        lambda: RemoteTokenizer("ollama", "http://127.0.0.1:1"),
        lambda: RemoteTokenizer("vllm", "127.0.0.1:1"),
        lambda: RemoteTokenizer("vllm", "http://127.0.0.1:1", attempts=0),
        lambda: RemoteTokenizer("vllm", "http://127.0.0.1:1", api_key="key\n"),
    ],
)
def test_bad_settings_are_refused_at_once(make):
    with pytest.raises(tokens.ConfigurationError):
        make()


async def test_calls_share_a_connection_and_carry_the_key(remote):
    tokenizer, fake = await remote(RENDER["tokenize_prompt_plain"], api_key="secret")

    results = [await tokenizer.tokenize(prompt, add_special_tokens=False) for prompt in "abc"]

    assert {(result.count, result.max_model_len, result.source) for result in results} == {
        (2, 2048, "engine")
    }
    assert len({(request.port, request.headers["authorization"]) for request in fake.requests}) == 1
    assert fake.requests[2].json == {"model": "smollm2", "prompt": "c", "add_special_tokens": False}
    assert fake.requests[2].headers["authorization"] == "Bearer secret"


async def test_a_passing_failure_is_retried(remote):
    answers = iter([fails(503), fails(429, headers={"retry-after": "0"}), RENDER["tokenize_prompt_plain"]])
    tokenizer, _ = await remote(lambda exchange: next(answers)(exchange))
    assert (await tokenizer.tokenize("Hello world")).tokens == [19556, 905]


@pytest.mark.parametrize(
    ("handler", "kind", "status", "calls"),
    [
        (fails(500), tokens.BackendError, 500, 2),
        (fails(429, headers={"retry-after": "60"}), tokens.BackendError, 429, 1),
        ("<html>", tokens.BackendError, None, 2),
        (RENDER["wrong_key"], tokens.AuthenticationError, 401, 1),
        (RENDER["tokenize_unknown_model"], tokens.ModelNotFoundError, 404, 1),
        (RENDER["tokenize_neither"], tokens.InvalidInputError, 400, 1),
        (RENDER["unknown_path"], tokens.UnsupportedError, None, 1),
    ],
)
async def test_each_failure_has_its_type(remote, handler, kind, status, calls):
    tokenizer, fake = await remote(handler, attempts=2)
    with pytest.raises(tokens.TokenizerError) as raised:
        await tokenizer.tokenize("Hi")
    assert (type(raised.value), raised.value.status, len(fake.requests)) == (kind, status, calls)


async def test_a_silent_engine_times_out(remote):
    tokenizer, _ = await remote(lambda exchange: exchange.until_closed(), timeout=0.05)
    with pytest.raises(tokens.BackendTimeoutError):
        await tokenizer.tokenize("Hi")


async def test_health_is_known_without_tokenizing(remote):
    tokenizer, fake = await remote(None)
    assert await tokenizer.healthy()
    fake.routes["/health"] = fails(503)
    assert not await tokenizer.healthy()
    assert fake.requests == []


async def test_an_engine_that_is_down():
    async with RemoteTokenizer("sglang", f"http://127.0.0.1:{free_port()}", attempts=1) as tokenizer:
        assert not await tokenizer.healthy()
        with pytest.raises(tokens.BackendUnreachableError):
            await tokenizer.tokenize("Hi")


def test_real_llamacpp_from_a_script_that_runs_several_loops(llamacpp, local):
    tokenizer = RemoteTokenizer(engine="llamacpp", url=llamacpp, model="smollm2", api_key=LLAMACPP_KEY)

    result = asyncio.run(tokenizer.tokenize(messages=HI))
    text = asyncio.run(tokenizer.detokenize(result.tokens))
    asyncio.run(tokenizer.close())

    assert (result.tokens, result.max_model_len) == (RENDER["tokenize_chat_default"].json["tokens"], 2048)
    assert text == asyncio.run(local.detokenize(result.tokens))


@pytest.mark.parametrize(
    ("names", "unwanted"),
    [
        ("TokenizerError", "msgspec pydantic aiohttp jinja2 tokenizers grpc"),
        ("LocalTokenizer", "pydantic aiohttp jinja2 tokenizers grpc"),
        ("RemoteTokenizer", "jinja2 tokenizers grpc gateway.server"),
    ],
)
def test_nothing_heavy_is_imported_until_it_is_used(names, unwanted):
    script = f"import sys; from gateway.tokens import {names}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not set(loaded.split()) & set(unwanted.split())


@pytest.mark.parametrize(
    "wrong",
    [
        {"url": "http://user:a-secret@127.0.0.1:1"},
        {"url": "http://127.0.0.1:1/#x"},
        {"timeout": None},
        {"timeout": float("inf")},
        {"attempts": "3"},
        {"api_key": 5},
    ],
)
def test_a_wrong_setting_is_named_and_not_quoted(wrong):
    with pytest.raises(tokens.ConfigurationError, match=next(iter(wrong))) as raised:
        RemoteTokenizer(**{"engine": "vllm", "url": "http://127.0.0.1:1", **wrong})
    assert "a-secret" not in str(raised.value)


@pytest.mark.parametrize("ids", [[19556, 1.5], ["a"], 5])
def test_a_stream_refuses_what_are_not_ids_and_goes_on(local, ids):
    stream = local.detokenize_stream(stop="ld")
    for wrong in (stream.push, local.detokenize_stream):
        with pytest.raises(tokens.InvalidInputError):
            wrong(ids)
    assert (stream.push([19556, 905]), stream.stopped) == ("Hello wor", True)
