"""Converts the tool types of Responses to plain functions, and maps calls back to them."""

import re
from collections.abc import Callable
from typing import NamedTuple

from gateway.core.chat import Tool, ToolChoice
from gateway.protocols.fields import Fields
from gateway.protocols.openai.common_fields import read_function, read_tool_choice, read_type
from gateway.protocols.tool_names import MAX_NAME
from gateway.protocols.values import hashed, parse_object

TOOL_SEARCH = "tool_search"

_HOSTED_TOOL_ADVICE = (
    "Only function, custom and namespace tools can, since nothing here runs hosted tools. "
    'In Codex, set web_search = "disabled".'
)
_ITEMS_WITH_TOOLS = ("additional_tools", "tool_search_output")
_DEFAULT_NAMESPACE = "functions"
_NOT_IN_NAMES = re.compile(r"[^A-Za-z0-9_-]")


class ClientTool(NamedTuple):
    """A tool as the client knows it."""

    kind: str
    name: str
    namespace: str | None = None


class ToolSet:
    """All tools of a request, including those added by input items. Their flat names are deterministic."""

    def __init__(self, request: Fields) -> None:
        self._tools: dict[str, Tool] = {}
        self._client_tools: dict[str, ClientTool] = {}
        self._names: dict[tuple[str | None, str], str] = {}
        self._add_all(request)
        if isinstance(request.get("input"), list):
            for item in request.children("input"):
                if item.get("type") in _ITEMS_WITH_TOOLS:
                    self._add_all(item)

    def client_tool(self, flat_name: str) -> ClientTool:
        return self._client_tools.get(flat_name) or ClientTool("function", flat_name)

    def flat_name(self, name: str, namespace: str | None = None) -> str:
        """The name that the model sees. It also works for a tool that is only in the history."""
        return self._names.get((namespace, name)) or self._unused_name(name, namespace)

    def read_choice(self, request: Fields) -> tuple[list[Tool], ToolChoice | None]:
        """The tools that the model may call, given the request's `tool_choice`."""
        return read_tool_choice(request, list(self._tools.values()), self._chosen)

    def _chosen(self, choice: Fields) -> str:
        read_type(choice, ("function", "custom"))
        name, namespace = choice.required_text("name"), choice.text("namespace")
        if flat_name := self._names.get((namespace, name)):
            return flat_name
        # The SDK's choices have no field for a namespace.
        for flat_name, client_tool in self._client_tools.items():
            if client_tool.name == name:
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
                preface = None  # It may be very long, so only the first member gets it.

    def _add(self, fields: Fields, namespace: str | None = None, preface: str | None = None) -> None:
        kind = read_type(fields, ("function", "custom", TOOL_SEARCH), _HOSTED_TOOL_ADVICE)
        tool = _READERS[kind](fields)
        client_tool = ClientTool(kind, tool.name, namespace)
        tool.name = self._names[namespace, client_tool.name] = self.flat_name(client_tool.name, namespace)
        if preface:
            tool.description = _paragraphs(preface, tool.description)
        self._tools[tool.name], self._client_tools[tool.name] = tool, client_tool

    def _unused_name(self, name: str, namespace: str | None) -> str:
        flat = name
        if namespace and namespace != _DEFAULT_NAMESPACE:
            flat = _NOT_IN_NAMES.sub("_", f"{namespace.removesuffix('__')}__{name}")
        if flat in self._client_tools or (namespace and len(flat) > MAX_NAME):
            digest = hashed(repr((namespace, name)))[:8]
            return f"{flat[: MAX_NAME - 9]}_{digest}"
        return flat


def _paragraphs(*texts: str | None) -> str:
    return "\n\n".join(filter(None, texts))


def _read_custom(fields: Fields) -> Tool:
    """A custom tool becomes a function of one string. Its grammar is shown to the model, not enforced."""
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


def custom_input(arguments: str) -> str:
    """Extract a custom tool's input. Models sometimes misname the argument, or write no JSON."""
    values = parse_object(arguments)
    if values is None:
        return arguments
    value = next(iter(values.values()), "") if len(values) <= 1 else values.get("input")
    return value if isinstance(value, str) else arguments
