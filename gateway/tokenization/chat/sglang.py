"""Reshapes a chat for a template as SGLang does when it generates."""

import re
from typing import Any

import msgspec

from gateway.core.errors import GatewayError, invalid_request, unsupported
from gateway.core.tokens import ChatQuery
from gateway.tokenization.chat import request
from gateway.tokenization.chat.content_format import reads_thinking, sglang_passes_parts
from gateway.tokenization.chat.request import Json, RenderedChat
from gateway.tokenization.chat.template import ChatTemplate, ChatTemplates

_TEXT_FIELDS = {"text": "text", "input_text": "text"}
_REASONING_PARTS = ("thinking", "reasoning")
_FUNCTION_FIELDS = ("description", "name", "parameters", "strict", "defer_loading")
_STANDARD_TYPE = '"(?:object|array|string|number|integer|boolean|null)"'
_OTHER_TYPE = re.compile(rf'"type":(?:(?!{_STANDARD_TYPE})"|\[(?!(?:{_STANDARD_TYPE},?)+\]))'.encode())


def render(templates: ChatTemplates, query: ChatQuery) -> RenderedChat:
    request.require_messages(query)
    template, tools, options = templates.default, shape_tools(query), template_options(query)
    as_parts = template.analysis(sglang_passes_parts)
    messages = [shape_message(message, as_parts) for message in query.messages]
    prefill = take_final_answer(messages, query)
    if options.get("reasoning_effort") == "low" and "truncate_history_thinking" in template.source:
        options.setdefault("low_effort", True)  # Nemotron's name for it.
    opens_answer = bool(query.continue_final_message) or query.add_generation_prompt is not False
    variables = {
        **template.named_tokens,
        "documents": None,
        **options,
        "messages": messages,
        "tools": tools,
        "add_generation_prompt": opens_answer,
    }
    try:
        text = template.render(variables)
    except GatewayError:
        if not tools:
            raise
        # SGLang tries again with bare functions, which some templates expect.
        variables["tools"] = [tool["function"] for tool in tools]
        text = template.render(variables)
    # Whether a template is given the response format depends on the server's reasoning parser.
    may_print_format = "response_format" in query.extra and "response_format" in template.source
    is_certain = not may_print_format and _is_same_with_thinking(template, variables, text)
    return RenderedChat([text, prefill], exact=is_certain and is_reproduced(query))


def _is_same_with_thinking(template: ChatTemplate, variables: Json, text: str) -> bool:
    """transformers 5.25 copies `reasoning_content` to `thinking`, and 5.19 does not. SGLang runs on both."""
    messages = variables["messages"]
    if not template.analysis(reads_thinking) or not any("reasoning_content" in each for each in messages):
        return True
    copies = [
        {"thinking": each["reasoning_content"], **each} if "reasoning_content" in each else each
        for each in messages
    ]
    try:
        return template.render({**variables, "messages": copies}) == text
    except GatewayError:
        return False


def is_reproduced(query: ChatQuery) -> bool:
    """SGLang repairs schemas that have unusual types or nested definitions. That is not done here."""
    for tool in query.tools or ():
        schema = tool["function"].get("parameters")
        encoded = msgspec.json.encode(schema)
        top_level = schema if isinstance(schema, dict) else {}
        nested = (name for name in ("$defs", "definitions") if name not in top_level)
        if _OTHER_TYPE.search(encoded) or any(f'"{name}":'.encode() in encoded for name in nested):
            return False
    return query.extra.get("input_ids") is None


def template_options(query: ChatQuery) -> Json:
    """Three fields can ask for reasoning. `thinking` overrides `reasoning`, which overrides the effort."""
    effort, is_on = query.extra.get("reasoning_effort"), None
    if isinstance(reasoning := query.extra.get("reasoning"), dict):
        effort = _first(reasoning.get("effort"), reasoning.get("reasoning_effort"), effort)
        is_on = bool(_first(reasoning.get("enabled"), reasoning.get("enable"))) or None
    if isinstance(thinking := query.extra.get("thinking"), dict):
        effort, is_on = _first(thinking.get("effort"), effort), True
    options: Json = {}
    if effort is not None:
        options["reasoning_effort"] = "none" if effort == "off" else effort
        is_on = options["reasoning_effort"] != "none"
    if isinstance(thinking, dict) and thinking.get("type") is not None:
        is_on = thinking["type"] != "disabled"
    if is_on is not None:
        options.update(thinking=is_on, enable_thinking=is_on)
    given = (query.chat_template_kwargs or {}).items()
    return options | {name: value for name, value in given if (name, value) != ("reasoning_effort", None)}


def shape_tools(query: ChatQuery, all_if_named: bool = False) -> list[Json] | None:
    """Only the tools that `tool_choice` allows reach the template."""
    choice, tools = query.extra.get("tool_choice"), list(map(_tool, query.tools or ()))
    if isinstance(choice, dict) and not all_if_named:
        name = request.function_of(choice, "tools")["name"]
        tools = [tool for tool in tools if tool["function"]["name"] == name]
    return tools if tools and choice != "none" else None


def _tool(tool: Json) -> Json:
    """The function's keys keep the client's order, and a missing description or schema follows as null."""
    given, is_deferred = request.function_of(tool, "tools"), tool.get("defer_loading")
    names = [*(name for name in given if name in _FUNCTION_FIELDS), *_FUNCTION_FIELDS]
    function = {name: given.get(name) for name in names}
    function["defer_loading"] = _first(function["defer_loading"], is_deferred)
    for name in ("strict", "defer_loading"):
        if function[name] is None:
            del function[name]
    shaped = {"type": "function", "function": function}
    return shaped if is_deferred is None else {**shaped, "defer_loading": is_deferred}


def shape_message(given: Json, as_parts: bool) -> Json:
    role, content = given["role"].lower(), given.get("content")
    if len(given) == 2 and isinstance(content, str):
        return {"role": role, "content": content}
    fields = {"role": role, "content": _content(content, as_parts and role != "tool")}
    if role == "user":
        return fields
    fields |= {name: given.get(name) for name in ("tool_call_id", "name", "phase", "reasoning_content")}
    if role == "assistant":
        fields["reasoning_content"] = _first(
            given.get("reasoning_content"), given.get("reasoning"), _reasoning_in(content)
        )
    if given.get("tool_calls") is not None:
        fields["tool_calls"] = list(map(_tool_call, request.tool_calls_of(given)))
    if isinstance(given.get("tools"), list):
        fields["tools"] = list(map(_tool, given["tools"]))
    fields["prefix"] = given.get("prefix")
    return {name: value for name, value in fields.items() if value is not None}


def _content(content: str | list[Json] | None, as_parts: bool) -> str | list[Json]:
    if not isinstance(content, list):
        return content or ""
    texts = [
        request.text_of(part, _TEXT_FIELDS) for part in content if part.get("type") not in _REASONING_PARTS
    ]
    return [{"type": "text", "text": text} for text in texts] if as_parts else " ".join(texts)


def _reasoning_in(content: object) -> str | None:
    if not isinstance(content, list):
        return None
    parts = [part for part in content if part.get("type") in _REASONING_PARTS]
    texts = [request.as_text(_first(part.get("thinking"), part.get("text")), "thinking") for part in parts]
    return "".join(texts) if texts else None


def _tool_call(call: Json) -> Json:
    given = request.function_of(call, "messages")
    if not isinstance(arguments := request.parse_arguments(given.get("arguments")), dict | None):
        raise invalid_request("The arguments of a tool call must be a JSON object.", "messages")
    function = {"name": given["name"], "arguments": arguments}
    return {"id": call.get("id"), "index": call.get("index"), "type": "function", "function": function}


def take_final_answer(messages: list[Json], query: ChatQuery) -> str:
    """A final assistant message becomes the start of the answer if so asked.

    Otherwise it becomes the user's, unless it has reasoning.
    """
    final = messages[-1]
    is_answer = final["role"] == "assistant" and isinstance(final["content"], str)
    if query.continue_final_message and is_answer:
        return str(messages.pop()["content"])
    # Generation ignores the option in this case, but a token route must refuse what it cannot honour.
    if query.continue_final_message and query.add_generation_prompt is not None:
        message = "SGLang can continue only an assistant's message whose content is a string."
        raise unsupported(message, "continue_final_message")
    if is_answer and query.add_generation_prompt is None and "reasoning_content" not in final:
        messages[-1] = {"role": "user", "content": final["content"]}
    return ""


def _first(*values: Any) -> Any:
    return next((value for value in values if value is not None), None)
