"""Reshapes a chat for a template as vLLM and transformers do."""

from typing import Any

from gateway.core.errors import GatewayError, invalid_request
from gateway.core.tokens import ChatQuery
from gateway.tokenization.chat import request
from gateway.tokenization.chat.content_format import vllm_passes_parts
from gateway.tokenization.chat.request import Json, RenderedChat
from gateway.tokenization.chat.template import ChatTemplate, ChatTemplates

_TEXT_FIELDS = {
    "text": "text",
    "refusal": "refusal",
    "thinking": "thinking",
    "tool_reference": "name",
}
_DROPPED_PART_FIELDS = frozenset({"type", "closed", "prompt_cache_breakpoint", *_TEXT_FIELDS.values()})
_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_RESERVED_KWARGS = frozenset(
    {"chat_template", "messages", "conversation"}
    | {"tokenize", "padding", "max_length", "tokenizer_kwargs", "return_dict", "return_tensors"}
)
_BILLING_HEADER = "x-anthropic-billing-header"
_END_MARK = "CONTINUE_FINAL_MESSAGE_TAG"
"""Templates can measure or search their text, so the mark has to be the one that transformers uses."""


def render(templates: ChatTemplates, query: ChatQuery) -> RenderedChat:
    options = template_options(query)
    template = templates.default if options["tools"] is None else templates.tool_use
    as_parts = template.analysis(vllm_passes_parts)
    messages = [shape_message(message, as_parts) for message in query.messages]
    if "developer" in [m["role"] for m in messages] and not template.analysis(_knows_developer):
        messages = _developer_as_system(messages)
    variables = {**template.named_tokens, **options, "messages": messages}
    if query.continue_final_message:
        return RenderedChat([_render_open_ended(template, variables)])
    return RenderedChat([template.render(variables)])


def template_options(query: ChatQuery) -> Json:
    """The template's variables, other than its messages and special tokens."""
    request.require_messages(query)
    request.require_generation_prompt_off(query)
    tools = [shape_tool(tool) for tool in query.tools] if query.tools else None
    options: Json = {"tools": tools, "documents": None}
    kwargs = query.chat_template_kwargs or {}
    if kwargs:
        given = {name: value for name, value in kwargs.items() if value not in (None, "auto")}
        if reserved := sorted(_RESERVED_KWARGS & given.keys()):
            message = f"chat_template_kwargs cannot set {', '.join(reserved)}."
            raise invalid_request(message, "chat_template_kwargs")
        options.update(given)
    if (documents := query.extra.get("documents")) is not None:
        options["documents"] = _documents(documents)
    if (effort := query.extra.get("reasoning_effort")) is not None:
        if effort not in _EFFORTS:
            message = f"reasoning_effort must be one of: {', '.join(_EFFORTS)}."
            raise invalid_request(message, "reasoning_effort")
        options["reasoning_effort"] = effort
        if "enable_thinking" not in kwargs:
            options["enable_thinking"] = effort != "none"
    options["add_generation_prompt"] = query.add_generation_prompt is not False
    return options


def _documents(documents: Any) -> Any:
    if isinstance(documents, list) and all(
        isinstance(document, dict) and all(isinstance(value, str) for value in document.values())
        for document in documents
    ):
        return documents
    raise invalid_request("documents must be a list of objects whose values are strings.", "documents")


def shape_tool(tool: Json) -> Json:
    given = request.function_of(tool, "tools")
    description, parameters = given.get("description"), given.get("parameters")
    if not isinstance(description, str | None) or not isinstance(parameters, dict | None):
        raise invalid_request("A tool's description must be a string, and its parameters an object.", "tools")
    function = {"name": given["name"], "description": description, "parameters": parameters}
    shaped = {"type": "function", "function": function}
    if tool.get("defer_loading") is not None:
        shaped["defer_loading"] = tool["defer_loading"]
    if given.get("strict") is not None:
        function["strict"] = given["strict"]
    for holder in (tool, given):
        if holder.get("defer_loading") is not None:
            function["defer_loading"] = holder["defer_loading"]
    return shaped


def shape_message(given: Json, as_parts: bool) -> Json:
    role = given["role"]
    message = {"role": role, "content": _content(given, as_parts)}
    if len(given) == 2 and "content" in given:
        return message
    if role == "assistant":
        if calls := request.tool_calls_of(given):
            message["tool_calls"] = [_tool_call(call) for call in calls]
        if (reasoning := reasoning_of(given)) is not None:
            message = {"thinking": reasoning, **message, "reasoning": reasoning}
            message["reasoning_content"] = reasoning
    elif role == "tool" and given.get("tool_call_id") is not None:
        message["tool_call_id"] = given["tool_call_id"]
    if not isinstance(given.get("name", ""), str):
        raise invalid_request("A message's name must be a string.", "messages")
    message.update((name, given[name]) for name in ("name", "task") if isinstance(given.get(name), str))
    if role == "developer" and given.get("tools") is not None:
        message["tools"] = given["tools"]
    return message


def reasoning_of(message: Json) -> Any:
    return message.get("reasoning_content") if message.get("reasoning") is None else message["reasoning"]


def _content(message: Json, as_parts: bool) -> str | list[Json]:
    role, content = message["role"], message.get("content")
    if role == "assistant":
        if not content and isinstance(refusal := message.get("refusal"), str) and refusal:
            content = refusal
    elif content is None and "content" in message and role != "function":
        raise invalid_request("Only an assistant's message may have null content.", "messages")
    if isinstance(content, str):
        if not as_parts and not content.startswith(_BILLING_HEADER):
            return content
        content = [{"type": "text", "text": content}]
    parts = [_part(part) for part in content or ()]
    if role == "system":
        parts = _without_billing_header(parts)
    if as_parts and (role != "tool" or any(part["type"] != "text" for part in parts)):
        return parts
    texts = [str(part.get("text", part.get("name", ""))) for part in parts]
    return "\n".join(texts if as_parts else filter(None, texts))


def _part(part: Json) -> Json:
    if part.get("type") == "image":
        return part
    text = request.text_of(part, _TEXT_FIELDS)
    if part["type"] == "tool_reference":
        return {"type": "tool_reference", "name": text}
    extra = {name: value for name, value in part.items() if name not in _DROPPED_PART_FIELDS}
    return {"type": "text", "text": text, **extra}


def _without_billing_header(parts: list[Json]) -> list[Json]:
    kept = []
    for part in parts:
        if not part.get("text", "").startswith(_BILLING_HEADER):
            kept.append(part)
        elif rest := part["text"].partition("\n")[2]:
            kept.append({**part, "text": rest})
    return kept


def _tool_call(call: Json) -> Json:
    """Keeps vLLM's order of keys, which matters when a template prints a call as JSON."""
    function = request.function_of(call, "messages")
    required = (call.get("id"), call.get("type"), function.get("arguments"))
    if not all(isinstance(value, str) for value in required):
        raise invalid_request("A tool call needs an id, a type, and its arguments as a string.", "messages")
    arguments = arguments_of(function)
    shaped = {"arguments": None, "name": None, **function}
    shaped["arguments"] = arguments if isinstance(arguments, dict) else {}
    return {"id": None, "function": None, "type": None, **call} | {"function": shaped}


def arguments_of(function: Json) -> Any:
    """None if they are not JSON."""
    try:
        return request.parse_arguments(function.get("arguments"))
    except GatewayError:
        return None


def _knows_developer(template: ChatTemplate) -> bool:
    return '"developer"' in template.source or "'developer'" in template.source


def _developer_as_system(messages: list[Json]) -> list[Json]:
    """Merges all system and developer messages into one system message at the start."""
    system = [message for message in messages if message["role"] in ("system", "developer")]
    others = [message for message in messages if message["role"] not in ("system", "developer")]
    if len(system) == 1 and system[0] is messages[0]:
        first = {name: value for name, value in system[0].items() if name != "tools"}
        return [{**first, "role": "system"}, *others]
    texts = [_joined(message["content"]) for message in system]
    return [{"role": "system", "content": "\n\n".join(filter(None, texts))}, *others]


def _joined(content: str | list[Json]) -> str:
    return content if isinstance(content, str) else "\n".join(p["text"] for p in content if "text" in p)


def _render_open_ended(template: ChatTemplate, variables: Json) -> str:
    """Render up to the end of the last message's text, which is found by marking it."""
    holder, field = variables["messages"][-1], "content"
    if isinstance(holder[field], list):
        holder, field = next((part for part in reversed(holder[field]) if "text" in part), None), "text"
    if holder is None:
        raise invalid_request("The final message has no text to continue.", "continue_final_message")
    final = holder[field]
    holder[field] = f"{final}{_END_MARK} "
    text, mark, rest = template.render(variables).rpartition(_END_MARK)
    if not mark or final.strip() not in text:
        message = "The chat template does not print the final message, so it cannot be continued."
        raise invalid_request(message, "continue_final_message")
    # If the template trimmed the space after the mark, it also trims the end of the message.
    return text if rest.startswith(" ") else text.rstrip()
