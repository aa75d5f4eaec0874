"""The Jinja dialect of chat templates, in a sandbox that also limits their time and memory."""

import json
import time
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any, ClassVar, NoReturn

from jinja2 import TemplateError, nodes, pass_context
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from gateway.tokenization import budget

_MAX_CHARACTERS = 2**27
_MAX_REPEATED = 2**20
_CHECK_INTERVAL = 0.002
_LIMIT = "_gateway_cpu_limit"
_DICT_ATTRIBUTES = frozenset(dir(dict))
_STRING_METHODS = frozenset(name for name in dir(str) if not name.startswith(("_", "format")))


class _CpuLimit:
    """Stops a rendering that has used up its CPU time. The CPU clock is slow, so it is read every 2 ms."""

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
        if used > budget.SECONDS:
            budget.leave_event_loop()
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


def _concat(texts: Iterable[str]) -> str:
    """Joins a template's output, and stops the template as soon as that is too large."""
    kept, size = [], 0
    for text in texts:
        kept.append(text)
        size += len(text)
        if size > budget.CHARACTERS:
            budget.leave_event_loop()
            _check_size(size)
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
    limit = context[_LIMIT]
    return _concat(limit.step() or chunk for chunk in encoder.iterencode(value))


def strftime_now(format: str) -> str:
    return datetime.now().strftime(format)


def _raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**"})
    concat = staticmethod(_concat)

    def getattr(self, obj: Any, attribute: str) -> Any:
        """Skips the general checks for common, safe lookups. Templates make several for each message."""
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

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        for value, times in ((left, right), (right, left)):
            if isinstance(times, int) and isinstance(value, str | list | tuple):
                _check_size(len(value) * times, _MAX_REPEATED)
        if isinstance(left, int) and isinstance(right, int):
            bits = left.bit_length() * right if operator == "**" else left.bit_length() + right.bit_length()
            _check_size(bits, 4096)
        return super().call_binop(context, operator, left, right)


_SANDBOX = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, loopcontrols])
_SANDBOX.filters.update(tojson=_to_json, _step=_CpuLimit.step, _bounded=_bounded)
_SANDBOX.globals.update(raise_exception=_raise_exception, strftime_now=strftime_now)


def parse(source: str) -> nodes.Template:
    return _SANDBOX.parse(source)


def compile_template(source: str) -> Callable[[dict[str, Any], float], str]:
    """A function from a template's variables and its allowance of CPU seconds to its text."""
    tree = _Limits().visit(parse(source))
    tree.body.insert(0, nodes.ExprStmt(nodes.Name(_LIMIT, "load")))  # Saves a lookup in each loop.
    template = _SANDBOX.from_string(tree.set_lineno(1).set_environment(_SANDBOX))

    def render(variables: dict[str, Any], seconds: float) -> str:
        # `Template.render` copies the variables twice more, which adds a third to a small chat's count.
        scope = {**_SANDBOX.globals, **variables, _LIMIT: _CpuLimit(seconds)}
        return _concat(template.root_render_func(Context(_SANDBOX, scope, None, template.blocks)))

    return render


class _Limits(NodeTransformer):
    """Adds a CPU check to each loop and macro, and a size check wherever a value can grow."""

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        node = super().generic_visit(node)
        if isinstance(node, nodes.For | nodes.Macro):
            node.body.insert(0, nodes.ExprStmt(_filtered(nodes.Name(_LIMIT, "load"), "_step")))
        elif isinstance(node, nodes.Assign) and isinstance(node.target, nodes.NSRef):
            node.node = _filtered(node.node, "_bounded")
        elif isinstance(node, nodes.Concat | nodes.Add):
            if isinstance(node, nodes.Add) and getattr(node.left, "name", None) == "_bounded":
                node.left = node.left.node  # type: ignore[attr-defined]  # One check covers `a + b + c`.
            return _filtered(node, "_bounded")
        return node


def _filtered(value: nodes.Node, name: str) -> nodes.Filter:
    return nodes.Filter(value, name, [], [], None, None)
