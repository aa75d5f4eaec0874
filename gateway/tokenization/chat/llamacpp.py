"""Reshapes a chat for a template as llama.cpp's server does."""

import json
from datetime import datetime
from itertools import dropwhile
from os.path import commonprefix

from gateway.core.errors import invalid_request
from gateway.core.tokens import ChatQuery
from gateway.tokenization.chat import request
from gateway.tokenization.chat.llamacpp_capabilities import Capabilities, probe
from gateway.tokenization.chat.request import Json, RenderedChat
from gateway.tokenization.chat.template import ChatTemplate, ChatTemplates

_TEXT_FIELDS = {"text": "text"}


def render(templates: ChatTemplates, query: ChatQuery) -> RenderedChat:
    request.require_generation_prompt_off(query)
    template = templates.tool_use if query.tools else templates.default
    caps = template.analysis(probe)
    given = list(query.messages)
    # A final assistant message is continued whatever the request says.
    continues = bool(given) and (query.continue_final_message or given[-1]["role"] == "assistant")
    final = given.pop() if continues else None
    if continues and given and given[-1]["role"] == "assistant" and not query.continue_final_message:
        raise invalid_request("llama.cpp refuses a chat that ends with two assistant messages.", "messages")
    messages = [_message(message, caps) for message in given]
    if not caps.system_role:
        messages = _fold_system_message(messages)
    variables = _variables(template, caps, query, messages)
    if final is not None:
        text = _render_continuing(template, variables, final)
    elif query.add_generation_prompt is False:
        text = template.render(variables)
    else:
        text = template.render({**variables, "add_generation_prompt": True})
    if template.tokenizer_adds_bos:
        text = text.removeprefix(template.named_tokens["bos_token"])
    return RenderedChat([text], exact=_is_exact(caps, given, final))


def _render_continuing(template: ChatTemplate, variables: Json, final: Json) -> str:
    """Renders the earlier messages, then the generation prompt, then the final message's text."""
    closed = template.render(variables)
    prefill = _as_string(_checked(final.get("content") or ""), "\n\n")
    if not (prefill or final.get("tool_calls") or final.get("reasoning_content")):
        return closed
    opened = template.render({**variables, "add_generation_prompt": True})
    shared = closed if opened.startswith(closed) else commonprefix([closed, opened])  # noqa: RUF071
    return closed + opened[len(shared) :] + prefill


def _is_exact(caps: Capabilities, messages: list[Json], final: Json | None) -> bool:
    # The server has its own rules for each model family's reasoning, which are not reproduced.
    if final is not None and caps.reasoning:
        return False
    if caps.own_reasoning_field and any("reasoning_content" in message for message in messages):
        return False
    contents = (message.get("content") for message in messages)
    return not (caps.content_is_uncertain and any(isinstance(c, list) and len(c) > 1 for c in contents))


def _variables(template: ChatTemplate, caps: Capabilities, query: ChatQuery, messages: list[Json]) -> Json:
    variables: Json = {name: template.named_tokens.get(name, "") for name in ("bos_token", "eos_token")}
    variables["enable_thinking"] = caps.reasoning
    if caps.reads_date:
        today = datetime.now()
        variables.update(datetime=f"{today:%b %d %Y}", date_string=f"{today:%d %b %Y}")
    if query.tools:
        variables["tools"] = [_tool(tool) for tool in query.tools]
    return {**variables, **(query.chat_template_kwargs or {}), "messages": messages}


def _tool(tool: Json) -> Json:
    given = request.function_of(tool, "tools")
    function = {
        "name": given["name"],
        "description": given.get("description", ""),
        "parameters": given.get("parameters", {}),
    }
    return {"type": "function", "function": function}


def _message(given: Json, caps: Capabilities) -> Json:
    if "content" not in given and "tool_calls" not in given:
        raise invalid_request("Each message needs content or tool_calls.", "messages")
    role = "system" if given["role"] == "developer" else given["role"]
    message = {"role": role, "content": _content(given.get("content") or "", caps)}
    if len(given) == 2 and "content" in given:
        return message
    message.update(
        (name, given[name]) for name in ("reasoning_content", "name", "tool_call_id") if given.get(name)
    )
    if calls := request.tool_calls_of(given):
        message["tool_calls"] = [_tool_call(call, caps) for call in calls]
    return message


def _content(content: str | list[Json], caps: Capabilities) -> str | list[Json]:
    if isinstance(content, str):
        only_parts = caps.parts and not caps.strings
        return [{"type": "text", "text": content}] if only_parts else content
    parts = _checked(content)
    return _as_string(parts) if caps.strings and not caps.parts else parts


def _checked(content: str | list[Json]) -> str | list[Json]:
    if isinstance(content, str):
        return content
    return [{"type": "text", "text": request.text_of(part, _TEXT_FIELDS)} for part in content]


def _as_string(content: str | list[Json], separator: str = "\n") -> str:
    if isinstance(content, str):
        return content
    return separator.join(dropwhile(lambda text: not text, (part["text"] for part in content)))


def _tool_call(call: Json, caps: Capabilities) -> Json:
    given = request.function_of(call, "messages")
    arguments = given.get("arguments")
    if caps.object_arguments:
        arguments = request.parse_arguments(arguments)
    elif not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False, separators=(",", ":"))
    shaped = {"type": "function", "function": {"name": given["name"], "arguments": arguments}}
    return {**shaped, "id": call["id"]} if call.get("id") else shaped


def _fold_system_message(messages: list[Json]) -> list[Json]:
    """Prepends a leading system message to the next message, for a template with no system role."""
    if not messages or messages[0]["role"] != "system":
        return messages
    if len(messages) == 1:
        return []
    system, following, *rest = messages
    content = f"{_as_string(system['content'])}\n{_as_string(following['content'])}"
    return [{**following, "content": content}, *rest]
