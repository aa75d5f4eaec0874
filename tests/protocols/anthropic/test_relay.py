"""A Messages request on its way to a backend that speaks Messages."""

import json

import pytest

from gateway.core.chat import Signature
from gateway.protocols.anthropic.ids import UNSIGNED
from gateway.protocols.anthropic.relay import MessagesRelay
from gateway.protocols.request import Api, Request
from gateway.protocols.signatures import call_id_with, pack
from gateway.wire.json_object import JsonObject
from tests.support.anthropic_backend import CALLS, SIGNATURE, THINKING, check_request

GEMINI = Signature("gemini", "theirs")
HI = {"role": "user", "content": "Hi"}
CLEAR_TOOLS = {"type": "clear_tool_uses_20250919"}
SETTINGS = {
    "model": "claude",
    "max_tokens": 4000,
    "thinking": {"type": "enabled", "budget_tokens": 2000},
    "context_management": {"edits": [{"type": "clear_thinking_20251015"}, CLEAR_TOOLS]},
}


def relay(data):
    return bytes(MessagesRelay().encode(Request(Api.MESSAGES, JsonObject.parse(data)), "claude"))


def relay_history(*messages):
    body = json.loads(relay(json.dumps(SETTINGS | {"messages": messages}).encode()))
    check_request(body, beta=True)
    return body


def step(*thinking, id="toolu_01A"):
    return [
        {"role": "assistant", "content": [*thinking, CALLS[0] | {"id": id}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id}]},
    ]


@pytest.mark.parametrize(
    "messages",
    [
        json.dumps([HI, *step(THINKING)]),
        json.dumps([{"role": "user", "content": UNSIGNED}]),
        f'["{UNSIGNED}"]',
    ],
)
def test_only_the_model_changes(messages):
    rest = b'"new":[1.0, 18446744073709551617, null],"messages":%b}' % messages.encode()
    assert relay(b'{"model":"alias",' + rest) == b'{"model":"claude",' + rest
    assert relay(b'{ "model": "claude", ' + rest) == b'{ "model": "claude", ' + rest


def test_other_backends_thinking_is_left_out_and_claudes_stays():
    foreign = [
        THINKING | {"signature": UNSIGNED},
        THINKING | {"signature": pack(GEMINI)},
        {"type": "redacted_thinking", "data": pack(GEMINI)},
        {"type": "text", "text": "\n\n"},
    ]
    wrapped = THINKING | {"signature": pack(Signature("anthropic", SIGNATURE))}
    only_thought = {"role": "assistant", "content": foreign}
    body = relay_history(HI, only_thought, HI, *step(*foreign, THINKING, wrapped))
    assert body == SETTINGS | {"messages": [HI, HI, *step(THINKING, THINKING)]}


def test_a_tool_loop_that_another_backend_began_goes_on_without_thinking():
    body = relay_history(HI, *step(THINKING | {"signature": UNSIGNED}, id=call_id_with("c1", GEMINI)))
    assert body["messages"] == [HI, *step(id="c1")]
    assert ("thinking" in body, body["context_management"]) == (False, {"edits": [CLEAR_TOOLS]})
