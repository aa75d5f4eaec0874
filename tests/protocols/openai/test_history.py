import json

import pytest

from gateway.core.chat import Signature
from gateway.protocols.openai.relay import OpenAIRelay
from gateway.protocols.request import Api, Request
from gateway.protocols.signatures import call_id_with, pack
from gateway.wire.json_object import JsonObject
from tests.support.openai_backend import HI, fails, says
from tests.support.openai_schema import check_chat_request
from tests.support.providers import serve

SEAL = Signature("gemini", "x" * 1500)


def relayed(data):
    return bytes(OpenAIRelay(Api.CHAT).encode(Request(Api.CHAT, JsonObject.parse(data)), "m"))


def conversation(id, **extra):
    call = {"id": id, "type": "function", "function": {"name": "f", "arguments": "{}"}, "novel": 2**70}
    said = {"role": "assistant", "reasoning": "Hm.", "tool_calls": [call], **extra}
    return {"model": "m", "messages": [said, {"role": "tool", "tool_call_id": id, "content": pack(SEAL)}]}


def test_signatures_are_taken_out_and_nothing_else():
    blocks = [{"type": "thinking", "thinking": "Hm.", "signature": pack(SEAL)}]
    body = conversation(call_id_with("call_1", SEAL), thinking_blocks=blocks)
    assert json.loads(relayed(json.dumps(body).encode())) == conversation("call_1")


@pytest.mark.parametrize(("name", "is_kept"), [("azure", False), ("vllm", True)])
async def test_reasoning_that_the_gateway_wrote_goes_only_to_engines(backend, gateway, name, is_kept):
    ours = conversation(call_id_with("call_1", SEAL), reasoning_content="Hm.")["messages"]
    theirs = conversation("call_2")["messages"]
    fake, served = await serve(backend, gateway, name)
    await served.chat(messages=[*HI, *ours, *theirs])
    _, said, _, *rest = fake.requests[-1].json["messages"]
    assert ("reasoning" in said, "reasoning_content" in said, rest) == (is_kept, is_kept, theirs)


def test_a_body_without_them_passes_byte_for_byte():
    data = b'{ "model": "m", "messages": [ {"thinking_blocks": [{"signature": "EqQB"}], "x": 1.0} ] }'
    assert relayed(data) == data


@pytest.mark.parametrize(
    "messages",
    ["gwsig1_", ["gwsig1_", None], [{"tool_calls": "gwsig1_", "tool_call_id": 5}], {"a": "gwsig1_"}],
)
def test_the_backend_is_left_to_refuse_a_wrong_shape(messages):
    body = {"model": "m", "messages": messages}
    assert json.loads(relayed(json.dumps(body).encode())) == body


async def test_a_signature_returns_to_gemini_and_does_not_follow_a_fallback(backend, gateway):
    part = {"functionCall": {"id": "call_1", "name": "f", "args": {}}, "thoughtSignature": SEAL.value}
    gemini = await backend({"candidates": [{"content": {"parts": [part]}, "finishReason": "STOP"}]})
    fallback = await backend(says("Done."))
    config = {
        "backends": {
            "g": {"type": "gemini", "url": gemini.url, "api_key": "test-key"},
            "o": {"type": "openai", "url": fallback.url},
        },
        "models": {"m": {"targets": ["g", {"backend": "o", "priority": 1}]}},
    }
    create = (await gateway(config)).openai().chat.completions.create
    [call] = (await create(model="m", messages=HI)).choices[0].message.tool_calls
    said = {"role": "assistant", "tool_calls": [call.model_dump(include={"id", "type", "function"})]}
    gemini.handler = fails(503)
    second = await create(
        model="m", messages=[*HI, said, {"role": "tool", "tool_call_id": call.id, "content": "1"}]
    )

    assert gemini.requests[1].json["contents"][1]["parts"][0]["thoughtSignature"] == SEAL.value
    assert second.choices[0].message.content == "Done."
    check_chat_request(fallback.requests[0].json)
    assert fallback.requests[0].json["messages"][2]["tool_call_id"] == "call_1"
