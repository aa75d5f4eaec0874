"""The Jinja dialect of chat templates, in a sandbox that also limits their time and memory."""

import json
import operator
import time
from collections.abc import Callable, Iterable
from datetime import datetime
from functools import reduce
from typing import Any, ClassVar, NoReturn

from jinja2 import TemplateError, nodes, pass_context
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from gateway.tokenization import haste

_MAX_CHARACTERS = 2**27
_MAX_REPEATED = 2**20
_CHECK_INTERVAL = 0.002
_METER = "_gateway_meter"
_DICT_ATTRIBUTES = frozenset(dir(dict))
_STRING_METHODS = frozenset(name for name in dir(str) if not name.startswith(("_", "format")))
_are_plain_strings = frozenset({str}).issuperset
_BUILTIN_METHOD = type("".strip)


class _Meter:
    """Stops a rendering that has used up its CPU time. That clock is dear, so short ones never read it."""

    __slots__ = ("_next_check", "_seconds", "_started")

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._next_check = time.monotonic() + _CHECK_INTERVAL
        self._started = 0.0

    def step(self) -> None:
        if time.monotonic() < self._next_check:
            return
        self._next_check = time.monotonic() + _CHECK_INTERVAL
        self._started = self._started or time.thread_time()
        used = time.thread_time() - self._started
        if used > haste.SECONDS and haste.is_hasty.get():
            raise haste.TooCostlyError
        if used > self._seconds:
            raise TemplateError(f"it ran for more than {self._seconds:.1f} s")


class _GenerationTag(Extension):
    """`{% generation %}` marks the assistant's words for training, and prints its body unchanged."""

    tags: ClassVar[set[str]] = {"generation"}  # type: ignore[misc]

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


def _check_size(size: int, limit: int = _MAX_CHARACTERS) -> None:
    if size > limit:
        raise TemplateError("it built a value that is too large")


def _bounded(value: Any) -> Any:
    if type(value) is str:
        _check_size(len(value))
    elif type(value) is list:
        _check_size(len(value), _MAX_REPEATED)
    return value


def _added(*terms: Any) -> Any:
    """`a + b + c`. Plain strings are copied once, and not once for each sign."""
    if not _are_plain_strings(map(type, terms)):
        return _bounded(reduce(operator.add, terms))
    return "".join(terms) if sum(map(len, terms)) <= haste.CHARACTERS else _concat(terms)


def _concat(texts: Iterable[str]) -> str:
    kept = tuple(texts)
    size = sum(map(len, kept))
    if size > haste.CHARACTERS:
        if haste.is_hasty.get():
            raise haste.TooCostlyError
        _check_size(size)
        haste.give_way(size)
    return "".join(kept)


@pass_context
def _to_json(
    context: Context,
    value: Any,
    ensure_ascii: bool = False,
    indent: Any = None,
    separators: Any = None,
    sort_keys: bool = False,
) -> str:
    """Unlike Jinja's own filter, this neither sorts keys nor escapes for HTML."""
    encoder = json.JSONEncoder(
        ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )
    if indent is None:
        return encoder.encode(value)
    # Indenting makes a deeply nested value hundreds of times its size, and slowly.
    meter, chunks = context[_METER], []
    for chunk in encoder.iterencode(value):
        meter.step()
        chunks.append(chunk)
    return _concat(chunks)


def _raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)


class _Sandbox(ImmutableSandboxedEnvironment):
    """The shortcuts give what the general checks would, for the lookups that templates make most."""

    intercepted_binops = frozenset({"*", "**"})
    concat = staticmethod(_concat)

    def getattr(self, obj: Any, attribute: str) -> Any:
        kind = type(obj)
        if kind is dict and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        if (kind is LoopContext or kind is Namespace) and attribute[0] != "_":
            try:
                return getattr(obj, attribute)
            except AttributeError:
                pass
        if (kind is str and attribute in _STRING_METHODS) or (kind is dict and attribute == "get"):
            return getattr(obj, attribute)
        return super().getattr(obj, attribute)

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if type(function) is _BUILTIN_METHOD:
            kwargs.pop("_loop_vars", None)
            kwargs.pop("_block_vars", None)
            return function(*args, **kwargs)
        return super().call(context, function, *args, **kwargs)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        for value, times in ((left, right), (right, left)):
            if isinstance(times, int) and isinstance(value, str | list | tuple):
                _check_size(len(value) * times, _MAX_REPEATED)
        if isinstance(left, int) and isinstance(right, int):
            bits = left.bit_length() * right if operator == "**" else left.bit_length() + right.bit_length()
            _check_size(bits, 4096)
        return super().call_binop(context, operator, left, right)


_SANDBOX = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, loopcontrols])
_SANDBOX.filters.update(tojson=_to_json, _step=_Meter.step, _bounded=_bounded, _added=_added)
_SANDBOX.globals.update(
    raise_exception=_raise_exception, strftime_now=lambda format: datetime.now().strftime(format)
)


def parse(source: str) -> nodes.Template:
    return _SANDBOX.parse(source)


def compile_template(source: str) -> Callable[[dict[str, Any], float], str]:
    """A function from a template's variables and its allowance of CPU seconds to its text."""
    tree = _Limits().visit(parse(source))
    tree.body.insert(0, nodes.ExprStmt(nodes.Name(_METER, "load")))  # Or each loop looks it up every time.
    template = _SANDBOX.from_string(tree.set_lineno(1).set_environment(_SANDBOX))

    def render(variables: dict[str, Any], seconds: float) -> str:
        # `Template.render` would copy the variables twice more, and rewrite tracebacks that nobody sees.
        scope = {**_SANDBOX.globals, **variables, _METER: _Meter(seconds)}
        return _concat(template.root_render_func(Context(_SANDBOX, scope, None, template.blocks)))

    return render


class _Limits(NodeTransformer):
    """Meters all that repeats, and bounds the values that can grow as it does."""

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        node = super().generic_visit(node)
        if isinstance(node, nodes.For | nodes.Macro):
            node.body.insert(0, nodes.ExprStmt(_filtered(nodes.Name(_METER, "load"), "_step")))
        elif isinstance(node, nodes.Assign) and isinstance(node.target, nodes.NSRef):
            node.node = _filtered(node.node, "_bounded")
        elif isinstance(node, nodes.Concat):
            return _filtered(node, "_bounded")
        elif isinstance(node, nodes.Add):
            left = node.left
            terms = (
                left
                if isinstance(left, nodes.Filter) and left.name == "_added"
                else _filtered(left, "_added")
            )
            terms.args.append(node.right)
            return terms
        return node


def _filtered(value: nodes.Node, name: str) -> nodes.Filter:
    return nodes.Filter(value, name, [], [], None, None)
