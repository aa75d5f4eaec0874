"""Responses' kinds of tool, flattened to plain functions and restored."""

import re
from collections.abc import Callable
from typing import NamedTuple

from gateway.core.chat import Tool, ToolChoice
from gateway.protocols.fields import Fields
from gateway.protocols.openai.values import read_function, read_type
from gateway.protocols.tool_names import MAX_NAME
from gateway.protocols.values import hashed, object_text, parse_object

TOOL_SEARCH = "tool_search"

_HOSTED = (
    "Only function, custom and namespace tools can, since nothing here runs hosted tools. "
    'In Codex, set web_search = "disabled".'
)
_ITEMS_WITH_TOOLS = ("additional_tools", "tool_search_output")
_DEFAULT_NAMESPACE = "functions"
_NOT_IN_NAMES = re.compile(r"[^A-Za-z0-9_-]")


class Origin(NamedTuple):
    """A tool as the client knows it."""

    kind: str
    name: str
    namespace: str | None = None


class Toolbox:
    """A request's tools, those that its input adds included. The same request gives the same names."""

    def __init__(self, request: Fields) -> None:
        self._tools: dict[str, Tool] = {}
        self._origins: dict[str, Origin] = {}
        self._names: dict[tuple[str | None, str], str] = {}
        self._add_all(request)
        if isinstance(request.get("input"), list):
            for item in request.children("input"):
                if item.get("type") in _ITEMS_WITH_TOOLS:
                    self._add_all(item)

    def origin(self, flat_name: str) -> Origin:
        return self._origins.get(flat_name) or Origin("function", flat_name)

    def flat_name(self, name: str, namespace: str | None = None) -> str:
        """History may name a tool that is no longer offered."""
        return self._names.get((namespace, name)) or self._unused_name(name, namespace)

    def offer(self, request: Fields) -> tuple[list[Tool], ToolChoice | None]:
        """The tools that the model may call, given the request's `tool_choice`."""
        tools = list(self._tools.values())
        if request.get("tool_choice") is None:
            return tools, None
        if not isinstance(request.get("tool_choice"), dict):
            return tools, ToolChoice(request.one_of("tool_choice", ("auto", "required", "none")))
        choice = request.required_child("tool_choice")
        if choice.get("type") != "allowed_tools":
            return tools, ToolChoice("required", self._chosen(choice))
        allowed = set(map(self._chosen, choice.children("tools")))
        mode = ToolChoice(choice.one_of("mode", ("auto", "required")))
        return [tool for tool in tools if tool.name in allowed], mode

    def _chosen(self, choice: Fields) -> str:
        read_type(choice, ("function", "custom"))
        name, namespace = choice.required_text("name"), choice.text("namespace")
        if flat_name := self._names.get((namespace, name)):
            return flat_name
        # The SDK's choices have no field for a namespace.
        for flat_name, origin in self._origins.items():
            if origin.name == name:
                return flat_name
        raise choice.invalid("name", "the name of one of the tools")

    def _add_all(self, holder: Fields) -> None:
        for tool in holder.children("tools"):
            if tool.get("type") != "namespace":
                self._add(tool)
                continue
            preface = tool.text("description")
            for member in tool.children("tools"):
                self._add(member, tool.required_text("name"), preface)
                preface = None  # It may be an MCP server's whole manual, so it is told once.

    def _add(self, fields: Fields, namespace: str | None = None, preface: str | None = None) -> None:
        kind = read_type(fields, ("function", "custom", TOOL_SEARCH), _HOSTED)
        tool = _READERS[kind](fields)
        origin = Origin(kind, tool.name, namespace)
        tool.name = self._names[namespace, origin.name] = self.flat_name(origin.name, namespace)
        if preface:
            tool.description = _paragraphs(preface, tool.description)
        self._tools[tool.name], self._origins[tool.name] = tool, origin

    def _unused_name(self, name: str, namespace: str | None) -> str:
        flat = name
        if namespace and namespace != _DEFAULT_NAMESPACE:
            flat = _NOT_IN_NAMES.sub("_", f"{namespace.removesuffix('__')}__{name}")
        if flat in self._origins or (namespace and len(flat) > MAX_NAME):
            digest = hashed(repr((namespace, name)))[:8]
            return f"{flat[: MAX_NAME - 9]}_{digest}"
        return flat


def _paragraphs(*texts: str | None) -> str:
    return "\n\n".join(filter(None, texts))


def _read_custom(fields: Fields) -> Tool:
    """A function with one string argument. Its grammar is told to the model, and not enforced."""
    description = fields.text("description")
    if (format := fields.child("format")) and format.get("type") == "grammar":
        rule = f"`input` must match this {format.required_text('syntax')} grammar:"
        description = _paragraphs(description, rule, format.required_text("definition"))
    parameters = {
        "type": "object",
        "properties": {"input": {"type": "string", "description": "The tool's whole input, as plain text."}},
        "required": ["input"],
    }
    return Tool(fields.required_text("name"), description, parameters)


def _read_tool_search(fields: Fields) -> Tool:
    if fields.get("execution") != "client":
        raise fields.unsupported("type", "Only a search with the execution 'client' can.")
    return Tool(TOOL_SEARCH, fields.text("description"), fields.mapping("parameters"))


_READERS: dict[str, Callable[[Fields], Tool]] = {
    "function": read_function,
    "custom": _read_custom,
    TOOL_SEARCH: _read_tool_search,
}


def custom_arguments(input: str) -> str:
    return object_text({"input": input})


def custom_input(arguments: str) -> str:
    """Models sometimes misname the one argument, or write the input bare."""
    values = parse_object(arguments)
    if values is None:
        return arguments
    value = next(iter(values.values()), "") if len(values) <= 1 else values.get("input")
    return value if isinstance(value, str) else arguments
