"""Strict checks against the types of OpenAI's SDK, which itself enforces none of them."""

import functools
import typing

from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.chat import completion_create_params as chat_params
from openai.types.responses import Response, ResponseStreamEvent
from openai.types.responses import response_create_params as response_params

from tests.support.sdk_types import check_type


def check_chat_request(body, extensions=()):
    """`extensions` names the fields, at any depth, that an engine accepts beyond OpenAI's."""
    streaming = chat_params.CompletionCreateParamsStreaming
    expected = streaming if body.get("stream") else chat_params.CompletionCreateParamsNonStreaming
    check_type(body, expected, extensions=extensions)
    _check_tool_messages(body["messages"])


def check_responses_request(body):
    streaming = response_params.ResponseCreateParamsStreaming
    expected = streaming if body.get("stream") else response_params.ResponseCreateParamsNonStreaming
    check_type(body, expected)


def completion(value):
    return ChatCompletion.model_validate(value, strict=True)


def chunk(value):
    return ChatCompletionChunk.model_validate(value, strict=True)


def response(value):
    return Response.model_validate(value, strict=True)


def response_event(value):
    return _event_models()[value["type"]].model_validate(value, strict=True)


@functools.cache
def _event_models():
    models = typing.get_args(typing.get_args(ResponseStreamEvent)[0])
    return {typing.get_args(model.model_fields["type"].annotation)[0]: model for model in models}


def _check_tool_messages(messages):
    """The API's rule that its types cannot state: every call is answered at once."""
    waiting = set()
    for message in messages:
        if message["role"] == "tool":
            assert message["tool_call_id"] in waiting, f"no call awaits {message}"
            waiting.remove(message["tool_call_id"])
        else:
            assert not waiting, f"no result for {waiting}"
            waiting = {call["id"] for call in message.get("tool_calls", ())}
