"""Checks JSON against the request types of the `openai` and `anthropic` SDKs, which enforce none of them."""

import functools
import types
import typing
from collections.abc import Iterable, Sequence

import typing_extensions
from openai._types import SequenceNotStr


class Invalid(AssertionError):
    """What the provider would answer with a 400."""


def require(condition, message):
    if not condition:
        raise Invalid(message)


def check_type(value, shape, path="body", extensions=()):
    """Unknown fields are refused at every depth, but for those that `extensions` names."""
    origin, arguments = typing.get_origin(shape), typing.get_args(shape)
    if origin in (typing.Required, typing.NotRequired, typing.Annotated):
        check_type(value, arguments[0], path, extensions)
    elif origin in (typing.Union, types.UnionType):
        _check_union(value, arguments, path, extensions)
    elif origin is typing.Literal:
        require(any(value == a and type(value) is type(a) for a in arguments), f"{path}: not in {arguments}")
    elif origin in (list, Iterable, Sequence, SequenceNotStr):
        require(type(value) is list, f"{path}: not a list")
        for index, item in enumerate(value):
            check_type(item, arguments[0], f"{path}.{index}", extensions)
    elif origin is dict:
        require(type(value) is dict, f"{path}: not an object")
        for name, item in value.items():
            check_type(item, arguments[1], f"{path}.{name}", extensions)
    elif typing_extensions.is_typeddict(shape):
        _check_object(value, _hints(shape), path, extensions)
    elif shape is not object:
        require(type(value) is shape or (shape, type(value)) == (float, int), f"{path}: not {shape}")


@functools.cache
def _hints(shape):
    return typing_extensions.get_type_hints(shape, include_extras=True)


def _check_union(value, shapes, path, extensions):
    failures = []
    for shape in shapes:
        try:
            return check_type(value, shape, path, extensions)
        except Invalid as failure:
            failures.append(str(failure))
    # The alternative that got furthest is the one that was meant.
    raise Invalid(max(failures, key=lambda text: text.partition(":")[0].count(".")))


def _check_object(value, hints, path, extensions):
    require(type(value) is dict, f"{path}: not an object")
    unknown = value.keys() - hints.keys() - set(extensions)
    require(not unknown, f"{path}: unknown {unknown}")
    for name, shape in hints.items():
        if name in value:
            check_type(value[name], shape, f"{path}.{name}", extensions)
        else:
            require(typing.get_origin(shape) is not typing.Required, f"{path}.{name}: missing")
