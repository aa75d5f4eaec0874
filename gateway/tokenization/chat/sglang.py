"""Reshapes a chat for a template as SGLang does when it generates."""

from gateway.core.errors import GatewayError, unsupported
from gateway.core.tokens import ChatQuery
from gateway.tokenization.chat import request
from gateway.tokenization.chat.content_format import sglang_passes_parts
from gateway.tokenization.chat.request import Json, Prompt
from gateway.tokenization.chat.template import ChatTemplates
from gateway.tokenization.media import without_media

_TEXT_FIELDS = {"text": "text", "input_text": "text"}


def render(templates: ChatTemplates, query: ChatQuery) -> Prompt:
    request.require_messages(query)
    tools = _tools(query)
    template = templates.tool_use if tools else templates.default
    given, media = without_media(query.messages)
    as_parts = template.analysis(sglang_passes_parts)
    messages = [_message(message, as_parts) for message in given]
    prefill = _take_final_answer(messages, query)
    variables = {
        **template.named_tokens,
        "documents": None,
        **_options(query),
        "messages": messages,
        "tools": tools,
        "add_generation_prompt": bool(query.continue_final_message)
        or query.add_generation_prompt is not False,
    }
    try:
        text = template.render(variables)
    except GatewayError:
        if not tools:
            raise
        # SGLang tries again with bare functions, which some templates expect.
        text = template.render({**variables, "tools": [tool["function"] for tool in tools]})
    return Prompt([text, prefill] if prefill else [text], media=media)


def _options(query: ChatQuery) -> Json:
    options: Json = {}
    if (effort := query.extra.get("reasoning_effort")) is not None:
        options["reasoning_effort"] = effort
    if effort == "none":
        options.update(thinking=False, enable_thinking=False)
    return options | (query.chat_template_kwargs or {})


def _tools(query: ChatQuery) -> list[Json] | None:
    """Only the tools that `tool_choice` allows reach the template."""
    choice = query.extra.get("tool_choice")
    functions = [request.function_of(tool, "tools") for tool in query.tools or ()]
    if choice == "none":
        return None
    if isinstance(choice, dict):
        name = request.function_of(choice, "tools")["name"]
        functions = [function for function in functions if function["name"] == name]
    return [{"type": "function", "function": _function(function)} for function in functions] or None


def _function(given: Json) -> Json:
    function = {name: given.get(name) for name in ("description", "name", "parameters")}
    return {**function, "strict": bool(given.get("strict"))}


def _message(given: Json, as_parts: bool) -> Json:
    content = given.get("content")
    if isinstance(content, list):
        texts = [request.text_of(part, _TEXT_FIELDS) for part in content]
        content = [{"type": "text", "text": text} for text in texts] if as_parts else " ".join(texts)
    message = {"role": given["role"], "content": "" if content is None else content}
    if given["role"] == "user":
        return message
    for name in ("tool_call_id", "name", "reasoning_content"):
        if given.get(name) is not None:
            message[name] = given[name]
    if calls := request.tool_calls_of(given):
        message["tool_calls"] = [_tool_call(call) for call in calls]
    return message


def _tool_call(call: Json) -> Json:
    given = request.function_of(call, "messages")
    function = {"name": given["name"], "arguments": request.parse_arguments(given.get("arguments"))}
    return {"id": call.get("id"), "index": call.get("index"), "type": "function", "function": function}


def _take_final_answer(messages: list[Json], query: ChatQuery) -> str:
    """A final assistant message becomes the start of the answer if so asked, and else the user's."""
    final = messages[-1]
    is_answer = final["role"] == "assistant" and isinstance(final["content"], str)
    if query.continue_final_message:
        if not is_answer:
            message = "SGLang can continue only an assistant's message whose content is a string."
            raise unsupported(message, "continue_final_message")
        return str(messages.pop()["content"])
    if is_answer and query.add_generation_prompt is None:
        messages[-1] = {"role": "user", "content": final["content"]}
    return ""
