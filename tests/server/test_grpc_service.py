"""The gRPC service, and the `grpc:` source that is its client."""

import asyncio
import json
import socket
import stat
import tempfile
from pathlib import Path

import grpc
import pytest
from grpc import StatusCode

from gateway.core.errors import SetupError
from gateway.protocols.grpc_tokenizer import tokenizer_pb2 as pb
from gateway.server import grpc_service
from tests.support.backend import free_port
from tests.support.engines import LLAMACPP_KEY
from tests.support.gateway import eventually, one_backend
from tests.support.needs import SMOLLM2
from tests.support.openai_backend import HI, fails, says, usage
from tests.support.recordings import lookups, recordings
from tests.support.tokenizers import write_bos_variant

RENDER = recordings("vllm-render")
CHARACTERS = {"models": {"m": {"tokenizer": "characters"}}}
KEYS = {"team": {"key": "team-secret", "models": ["m"], "limits": {"requests_per_minute": 2}}}
FEATURES = {"mm_hashes": {"image": ["ab"]}, "mm_placeholders": {"image": [{"offset": 1, "length": 2}]}}


@pytest.fixture
def path():
    with tempfile.TemporaryDirectory() as folder:  # pytest's own folders are too long for a socket.
        yield Path(folder) / "tokenizer.socket"


@pytest.fixture(scope="module")
def bos(tmp_path_factory):
    return {"models": {"m": {"tokenizer": str(write_bos_variant(tmp_path_factory.mktemp("bos")))}}}


@pytest.fixture
def serve(path, gateway, cleanup):
    """Starts a gateway with gRPC, and gives a function that calls a method."""

    async def start(config, address=None):
        address = address or f"unix:{path}"
        running = await gateway({**config, "server": {"grpc": address}})
        channel = grpc.aio.insecure_channel(address, [("grpc.max_receive_message_length", -1)])
        await cleanup.enter_async_context(channel)

        async def call(method, metadata=None, timeout=None, model_name="m", **fields):
            request = getattr(pb, f"{method}Request")(model_name=model_name, **fields)
            send = channel.unary_unary(f"/tokenization.TokenizationService/{method}")
            answer = await send(request.SerializeToString(), metadata=metadata, timeout=timeout)
            return getattr(pb, f"{method}Response").FromString(answer)

        call.gateway = running
        return call

    return start


async def failure(call):
    with pytest.raises(grpc.aio.AioRpcError) as raised:
        await call
    return raised.value


@pytest.mark.parametrize("special", [False, True])
async def test_tokens_come_with_offsets_in_characters(serve, bos, special):
    call = await serve(bos)

    answer = await call("Tokenize", input="héllo 🙂", add_special_tokens=special)

    assert answer.success
    assert answer.input_ids == [0] * special + [88, 2756, 31394, 47526]
    assert answer.offset_pairs == [0, 0] * special + [0, 1, 1, 2, 2, 5, 5, 7]
    assert await call.gateway.metric("gateway_requests_total", operation="tokenize", status="200") == 1


async def test_rendering_gives_vllms_ids(serve, bos):
    call = await serve(bos)
    tools, kwargs = RENDER["bos/render_chat_tools"], RENDER["bos/render_chat_kwargs"]

    answers = {
        "default": await call("RenderChatCompletion", messages=HI),
        "gen_prompt_false": await call("RenderChatCompletion", messages=HI, add_generation_prompt=False),
        "tools": await call("RenderChatCompletion", messages=HI, tools_json=json.dumps(tools.body["tools"])),
        "kwargs": await call(
            "RenderChatCompletion",
            messages=HI,
            chat_template_kwargs=json.dumps(kwargs.body["chat_template_kwargs"]),
        ),
    }
    completion = await call("RenderCompletion", prompt="Hello world")

    for name, answer in answers.items():
        assert (answer.success, answer.token_ids) == (
            True,
            RENDER[f"bos/render_chat_{name}"].json["token_ids"],
        )
    assert completion.token_ids == RENDER["bos/render_completion"].json[0]["token_ids"]
    assert completion.success and completion.request_id


async def test_failures_have_status_codes(serve, backend):
    config = one_backend(f"http://127.0.0.1:{free_port()}", "vllm", model={"attempts": 1})
    call = await serve(config)

    for failing, code, words in [
        (call("InitializeTokenizer", model_name="nope"), StatusCode.NOT_FOUND, "nope"),
        (call("InitializeTokenizer", model_name="🙂" * 9000), StatusCode.NOT_FOUND, "🙂"),
        (call("InitializeTokenizer"), StatusCode.UNAVAILABLE, "reached"),
        (call("Tokenize", input="Hi"), StatusCode.FAILED_PRECONDITION, "local `tokenizer`"),
        (call("RenderChatCompletion"), StatusCode.INVALID_ARGUMENT, "messages"),
        (
            call("RenderChatCompletion", messages=HI, tools_json="["),
            StatusCode.INVALID_ARGUMENT,
            "tools_json",
        ),
    ]:
        error = await failure(failing)
        assert (error.code(), words in error.details()) == (code, True)


async def test_over_tcp_keys_and_their_limits_apply(serve):
    call = await serve({**CHARACTERS, "keys": KEYS}, f"127.0.0.1:{free_port()}")

    for metadata in (None, [("authorization", "Bearer wrong")]):
        assert (await failure(call("InitializeTokenizer", metadata))).code() == StatusCode.UNAUTHENTICATED
    for value in ("Bearer team-secret", "team-secret"):
        assert (await call("InitializeTokenizer", [("authorization", value)])).success
    limited = await failure(call("InitializeTokenizer", [("authorization", "team-secret")]))
    assert limited.code() == StatusCode.RESOURCE_EXHAUSTED
    assert int(limited.trailing_metadata()["retry-after"]) > 0


async def test_the_key_and_its_limits_are_checked_before_the_message_is_read(serve, cleanup):
    address = f"127.0.0.1:{free_port()}"
    call = await serve({**CHARACTERS, "keys": KEYS}, address)
    channel = await cleanup.enter_async_context(grpc.aio.insecure_channel(address))
    without_a_message = channel.stream_unary("/tokenization.TokenizationService/RenderChatCompletion")
    key = [("authorization", "team-secret")]

    assert await without_a_message().code() == StatusCode.UNAUTHENTICATED
    for _ in range(2):
        await call("InitializeTokenizer", key)
    assert await without_a_message(metadata=key).code() == StatusCode.RESOURCE_EXHAUSTED


@pytest.mark.parametrize(
    ("message", "words"),
    [
        pytest.param(b"\x12\x00" * 3_000_000, "more than 1000000", id="messages"),
        pytest.param(b"\x92\x00\x02\x0a\x00" * 3_000_000, "more than 1000000", id="padded tags"),
        pytest.param(
            pb.RenderChatCompletionRequest(tools_json=json.dumps([[]] * 3_000_000)).SerializeToString(),
            "more than 1000000",
            id="tools",
        ),
        pytest.param(b"\x12\x7f", "not a RenderChatCompletionRequest", id="truncated"),
    ],
)
async def test_a_message_that_is_broken_or_has_too_many_parts_is_refused(serve, path, message, words):
    await serve(CHARACTERS)
    async with grpc.aio.insecure_channel(f"unix:{path}") as channel:
        send = channel.unary_unary("/tokenization.TokenizationService/RenderChatCompletion")
        error = await failure(send(message, compression=grpc.Compression.Gzip))
    assert (error.code(), words in error.details()) == (StatusCode.INVALID_ARGUMENT, True)


async def test_a_socket_is_guarded_by_its_mode_and_replaces_a_stale_one(serve, path):
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(path))

    call = await serve({**CHARACTERS, "keys": KEYS})

    assert stat.S_IMODE(path.stat().st_mode) == 0o660
    assert (await call("InitializeTokenizer")).success


async def test_an_address_that_is_taken_is_refused_and_left_alone(serve, path):
    file = path.with_name("notes")
    file.write_text("kept")
    for address in (f"unix:{path}", f"127.0.0.1:{free_port()}"):
        first = await serve(CHARACTERS, address)
        with pytest.raises(SetupError, match=r"listening there|in use"):
            await serve(CHARACTERS, address)
        assert (await first("InitializeTokenizer")).success
    with pytest.raises(SetupError, match="not a socket"):
        await serve(CHARACTERS, f"unix:{file}")
    assert file.read_text() == "kept"


@pytest.mark.parametrize("whose", ["client", "server"])
async def test_a_slow_call_blocks_no_other_and_ends_at_its_deadline(serve, backend, monkeypatch, whose):
    left = asyncio.Event()

    async def stalls(exchange):
        if exchange.json["prompt"] == "quick":
            return await RENDER["tokenize_prompt_plain"](exchange)
        await exchange.until_closed()
        return left.set()

    fake = await backend(stalls)
    call = await serve(one_backend(fake.url, "vllm"))
    if whose == "server":
        monkeypatch.setattr(grpc_service, "LONGEST_CALL", 1.5)
    slow = asyncio.create_task(
        call("RenderCompletion", prompt="slow", timeout=1.5 if whose == "client" else 60)
    )
    await eventually(lambda: fake.requests)
    monkeypatch.undo()

    assert (await call("RenderCompletion", prompt="quick")).success
    assert (await failure(slow)).code() == StatusCode.DEADLINE_EXCEEDED
    await left.wait()


async def test_a_message_may_be_larger_than_grpcs_usual_4_mb(serve, bos):
    answer = await (await serve(bos))("RenderCompletion", prompt=" information" * 400_000)
    assert len(answer.token_ids) == 400_001


@pytest.fixture
def client_of(gateway, path):
    """A gateway whose tokenizer is the service at `path`."""
    return lambda: gateway({"models": {"m": {"tokenizer": f"grpc:unix:{path}", "attempts": 1}}})


@pytest.mark.parametrize(
    "name",
    [
        *("prompt_unicode", "prompt_add_special_tokens_false", "chat_default", "chat_gen_prompt_false"),
        *(
            "chat_continue_true_gen_false",
            "chat_kwargs",
            "chat_tools",
            "chat_tool_calls",
            "chat_content_parts",
        ),
    ],
)
async def test_a_grpc_source_gives_vllms_tokens(serve, client_of, bos, name):
    await serve(bos)
    recording = RENDER[f"bos/tokenize_{name}"]

    answer = await (await client_of()).post("/tokenize", {**recording.body, "model": "m"})

    assert answer.json["tokens"] == recording.json["tokens"]
    # The protocol has no place for a tool_call_id.
    assert answer.headers["x-gateway-token-source"] == ("estimate" if "tool_calls" in name else "engine")


async def test_an_engines_image_features_cross_grpc_both_ways(serve, client_of, backend):
    routes = {
        "/v1/chat/completions/render": {"token_ids": [1, 9, 9], "features": FEATURES},
        "/tokenize": RENDER["tokenize_prompt_plain"],
    }
    fake = await backend(routes=lookups("vllm-render") | routes)
    await serve(one_backend(fake.url, "vllm"))
    client = await client_of()
    parts = [{"type": "text", "text": "See"}, {"type": "image_url", "image_url": {"url": "data:,"}}]
    messages = [{"role": "user", "content": parts}]

    answer = await client.post("/v1/chat/completions/render", {"messages": messages})

    assert (answer.json["token_ids"], answer.json["features"]) == ([1, 9, 9], FEATURES)
    assert fake.requests[-1].json["messages"] == messages
    assert (await client.post("/tokenize", {"prompt": "Hello world"})).json["tokens"] == [19556, 905]


async def test_what_the_protocol_cannot_carry_is_refused(serve, client_of):
    await serve(CHARACTERS)
    client = await client_of()
    for route, body in [
        ("/detokenize", {"tokens": [1]}),
        ("/tokenize", {"prompt": "Hi", "return_token_strs": True}),
        ("/tokenize", {"messages": HI, "add_special_tokens": True}),
        ("/tokenize", {"messages": HI, "reasoning_effort": "none"}),
    ]:
        answer = await client.post(route, body)
        assert (answer.status, answer.error["code"]) == (400, "unsupported")


async def test_a_grpc_source_may_come_up_after_the_gateway(serve, client_of, path):
    client = await client_of()
    down = await client.post("/tokenize", {"prompt": "Hi"})
    assert (down.status, down.error["code"]) == (502, "backend_unreachable")
    assert str(path) not in down.error["message"]

    await serve(CHARACTERS)

    async def answers():
        return (await client.post("/tokenize", {"prompt": "Hi"})).json.get("tokens") == [72, 105]

    await eventually(answers)


async def test_ids_are_those_of_the_targets_engine(serve, gateway, llamacpp, path):
    call = await serve(one_backend(llamacpp, "llamacpp", {"api_key": LLAMACPP_KEY}, {"tokenizer": SMOLLM2}))
    engine = await gateway(one_backend(llamacpp, "llamacpp", {"api_key": LLAMACPP_KEY}))
    client = await gateway({"models": {"m": {"tokenizer": f"grpc:unix:{path}"}}})
    for body in ({"prompt": "Steps:\n\n1. a"}, {"messages": [*HI, {"role": "assistant", "content": "Yo"}]}):
        expected = (await engine.post("/tokenize", body)).json["tokens"]
        assert (await client.post("/tokenize", body)).json["tokens"] == expected
    answer = await call("Tokenize", input="a\n\n1")
    assert answer.offset_pairs == [0, 1, 1, 3, 3, 4]


async def test_an_estimate_stays_one_through_grpc(serve, gateway, path):
    await serve({"models": {"m": {"tokenizer": "characters"}, "exact": {"tokenizer": SMOLLM2}}})
    client = await gateway({"models": {"*": {"tokenizer": f"grpc:unix:{path}"}}})
    for model, source in (("m", "estimate"), ("exact", "engine")):
        for body in ({"prompt": "Hi"}, {"messages": HI}):
            answer = await client.post("/tokenize", {"model": model, **body})
            assert (answer.status, answer.headers["x-gateway-token-source"]) == (200, source)


async def test_distrusted_ids_do_not_stand_in_for_an_engine_that_failed(serve, backend):
    fake = await backend(says(used=usage(99)), {"/tokenize": fails(503)})
    call = await serve(one_backend(fake.url, "vllm", model={"tokenizer": SMOLLM2, "attempts": 1}))
    assert (await call("RenderChatCompletion", messages=HI)).success
    for _ in range(3):
        await call.gateway.chat()
    assert (await failure(call("RenderChatCompletion", messages=HI))).code() == StatusCode.UNAVAILABLE
    over_http = await call.gateway.post("/tokenize", {"messages": HI})
    assert over_http.headers["x-gateway-token-source"] == "estimate"
