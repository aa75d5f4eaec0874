"""Prints the public interface of `gateway.tokens`. It runs inside a checkout, given a tokenizer's folder."""

import dataclasses
import inspect
import sys

from gateway import tokens


def describe_call(name, function):
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    yield f"{name} is {'async' if inspect.iscoroutinefunction(function) else 'not async'}"
    required = []
    for position, each in enumerate(parameters):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield f"{name} takes any {each.kind.description} arguments"
            continue
        if each.kind is not each.KEYWORD_ONLY:
            yield f"{name} takes {each.name} at position {position}"
        if each.kind is not each.POSITIONAL_ONLY:
            yield f"{name} takes {each.name} by name"
        if each.default is each.empty:
            required.append(each.name)
        else:
            yield f"{name} defaults {each.name} to {each.default!r}"
    yield f"{name} requires only ({', '.join(required)})"


def describe_class(name, cls, is_made_by_users):
    for base in cls.__mro__[1:]:
        if base.__name__ in tokens.__all__ or (base.__module__ == "builtins" and base is not object):
            yield f"{name} is a {base.__name__}"
    if is_made_by_users:
        yield from describe_call(name, cls.__init__)
    if dataclasses.is_dataclass(cls):
        yield from (f"{name}.{field.name} exists" for field in dataclasses.fields(cls))
    for member, value in inspect.getmembers(cls):
        if not member.startswith("_") or member in ("__aenter__", "__aexit__"):
            yield f"{name}.{member} exists"
            if inspect.isfunction(value) or inspect.ismethod(value):
                yield from describe_call(f"{name}.{member}", value)


def describe():
    for name in tokens.__all__:
        value = getattr(tokens, name)
        yield f"{name} exists"
        if inspect.isclass(value):
            yield from describe_class(name, value, name not in ("Tokenizer", "LocalTokenizer"))
        elif callable(value):
            yield from describe_call(name, value)
    stream = tokens.LocalTokenizer.load(sys.argv[1]).detokenize_stream()
    yield from describe_class("detokenize_stream()", type(stream), is_made_by_users=False)


if __name__ == "__main__":
    print(*describe(), sep="\n")
