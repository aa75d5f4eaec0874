"""Strict checks against the types of OpenAI's SDK, which itself enforces none of them."""

import functools
import types
import typing
from collections.abc import Iterable, Sequence

import typing_extensions
from openai._types import SequenceNotStr
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.chat import completion_create_params as chat_params
from openai.types.responses import Response, ResponseStreamEvent
from openai.types.responses import response_create_params as response_params


def check_chat_request(body, extensions=()):
    """`extensions` names the fields, at any depth, that an engine accepts beyond OpenAI's."""
    streaming = chat_params.CompletionCreateParamsStreaming
    expected = streaming if body.get("stream") else chat_params.CompletionCreateParamsNonStreaming
    _check(body, expected, "body", frozenset(extensions))
    _check_tool_messages(body["messages"])


def check_responses_request(body):
    streaming = response_params.ResponseCreateParamsStreaming
    expected = streaming if body.get("stream") else response_params.ResponseCreateParamsNonStreaming
    _check(body, expected, "body", frozenset())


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


@functools.cache
def _hints(kind):
    return typing_extensions.get_type_hints(kind, include_extras=True)


def _check(value, kind, path, extensions):
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Required, typing.NotRequired, typing.Annotated):
        _check(value, arguments[0], path, extensions)
    elif origin in (typing.Union, types.UnionType):
        _check_union(value, arguments, path, extensions)
    elif origin is typing.Literal:
        assert any(value == a and type(value) is type(a) for a in arguments), f"{path}: {value!r}"
    elif origin in (list, Iterable, Sequence, SequenceNotStr):
        assert type(value) is list, f"{path}: not a list"
        for index, item in enumerate(value):
            _check(item, arguments[0], f"{path}[{index}]", extensions)
    elif origin is dict:
        assert type(value) is dict, f"{path}: not an object"
        for name, item in value.items():
            _check(item, arguments[1], f"{path}.{name}", extensions)
    elif typing_extensions.is_typeddict(kind):
        _check_object(value, _hints(kind), path, extensions)
    elif kind is not object:
        assert type(value) is kind or (kind, type(value)) == (float, int), f"{path}: not {kind}"


def _check_union(value, kinds, path, extensions):
    failures = []
    for kind in kinds:
        try:
            return _check(value, kind, path, extensions)
        except AssertionError as failure:
            failures.append(str(failure))
    raise AssertionError("; ".join(dict.fromkeys(failures)))


def _check_object(value, hints, path, extensions):
    assert type(value) is dict, f"{path}: not an object"
    unknown = value.keys() - hints.keys() - extensions
    assert not unknown, f"{path}: unknown {unknown}"
    for name, kind in hints.items():
        if name in value:
            _check(value[name], kind, f"{path}.{name}", extensions)
        else:
            assert typing.get_origin(kind) is not typing.Required, f"{path}.{name}: missing"
