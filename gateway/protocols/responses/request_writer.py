"""Writes a neutral chat as a Responses request. It asks the backend to store nothing."""

from collections.abc import Iterator, Sequence

from gateway.core.chat import (
    Chat,
    Document,
    Image,
    JsonOutput,
    Message,
    Part,
    Reasoning,
    Text,
    Thinking,
    Tool,
    ToolCall,
    ToolChoice,
    ToolResult,
)
from gateway.core.errors import unsupported
from gateway.protocols.openai.request_writer import data_url, effort_of, result_text, text_of, user_id
from gateway.protocols.responses.reasoning import summary_part
from gateway.protocols.signatures import read_model_signature
from gateway.protocols.turns import NO_PREFILL, split_system
from gateway.protocols.values import Json, positive_maximum, short_id, without_none

MAX_CALL_ID = 64
_MIN_MAX_TOKENS = 16
"""OpenAI refuses a lower one."""


def write_request(chat: Chat, model: str, stream: bool) -> Json:
    if chat.prefill:
        raise unsupported(NO_PREFILL, "messages")
    maximum = positive_maximum(chat.max_tokens)
    system, conversation = split_system(chat.messages)
    if not conversation:  # The input may not be empty.
        system, conversation = [], chat.messages
    body: Json = {
        "model": model,
        "instructions": text_of(system, "\n\n") or None,
        "input": [item for message in conversation for item in _items(message, model)],
        "max_output_tokens": maximum and max(maximum, _MIN_MAX_TOKENS),
        "temperature": chat.temperature,
        "top_p": chat.top_p,
        "reasoning": chat.thinking and _reasoning(chat.thinking),
        "text": chat.output and {"format": _format(chat.output)},
        "user": chat.user and user_id(chat.user),
        "prompt_cache_key": chat.cache_key and user_id(chat.cache_key),
        "cache_salt": chat.cache_salt,
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "stream": stream or None,
    }
    if chat.tools:
        body["tools"] = [_tool(tool) for tool in chat.tools]
        body["tool_choice"] = chat.tool_choice and _tool_choice(chat.tool_choice)
        body["parallel_tool_calls"] = chat.parallel_tool_calls
    return without_none(**body)


def _reasoning(thinking: Thinking) -> Json:
    if not thinking.enabled:
        return {"effort": "none"}
    return without_none(effort=thinking.effort or effort_of(thinking), summary="auto")


def _format(output: JsonOutput) -> Json:
    if output.schema is None:
        return {"type": "json_object"}
    name = output.name or "response"
    return {"type": "json_schema", "name": name, "schema": output.schema, "strict": bool(output.strict)}


def _tool(tool: Tool) -> Json:
    """`strict` is always sent, because here it is on by default."""
    parameters = tool.parameters or {"type": "object", "properties": {}}
    return without_none(
        type="function",
        name=tool.name,
        description=tool.description,
        parameters=parameters,
        strict=bool(tool.strict),
    )


def _tool_choice(choice: ToolChoice) -> str | Json:
    return {"type": "function", "name": choice.name} if choice.name else choice.mode


def _items(message: Message, model: str) -> Iterator[Json]:
    if message.role == "assistant":
        yield from _answer(message.parts, model)
        return
    results = [part for part in message.parts if isinstance(part, ToolResult)]
    yield from map(_result, results)
    if (content := _content(message.parts)) or not results:
        yield {"role": message.role, "content": content or ""}


def _answer(parts: list[Part], model: str) -> list[Json]:
    items: list[Json] = []
    for part in parts:
        if isinstance(part, Text) and part.text:
            items.append({"role": "assistant", "content": part.text})
        elif isinstance(part, Reasoning):
            items += _reasoning_items(part, model)
        elif isinstance(part, ToolCall):
            # A call's signature holds the reasoning that came before it, and before its preamble.
            at = len(items) - bool(items and "role" in items[-1])
            items[at:at] = _reasoning_items(part, model)
            items.append(_call(part))
    while items and items[-1].get("type") == "reasoning":  # OpenAI refuses reasoning that led to nothing.
        items.pop()
    return items


def _reasoning_items(part: Reasoning | ToolCall, model: str) -> list[Json]:
    signed = read_model_signature(part.signature, "responses", model)
    if not isinstance(signed, dict):
        return []
    summary = [summary_part(part.text)] if isinstance(part, Reasoning) and part.text else []
    return [
        {"type": "reasoning", "id": id, "summary": summary, "encrypted_content": encrypted}
        for id, encrypted in signed.items()
    ]


def _call(call: ToolCall) -> Json:
    call_id = short_id(call.id, MAX_CALL_ID)
    return {"type": "function_call", "call_id": call_id, "name": call.name, "arguments": call.arguments}


def _result(result: ToolResult) -> Json:
    text, media = result_text(result), [part for part in result.content if not isinstance(part, Text)]
    output = _content([Text(text), *media]) if media else text
    return {
        "type": "function_call_output",
        "call_id": short_id(result.call_id, MAX_CALL_ID),
        "output": output,
    }


def _content(parts: Sequence[Part]) -> list[Json]:
    content: list[Json] = []
    for part in parts:
        if isinstance(part, Text) and part.text:
            content.append({"type": "input_text", "text": part.text})
        elif isinstance(part, Image):
            url = part.url or data_url(part)
            content.append({"type": "input_image", "image_url": url, "detail": part.detail or "auto"})
        elif isinstance(part, Document):
            inline = {"filename": part.name or "document.pdf", "file_data": data_url(part)}
            content.append({"type": "input_file", **({"file_url": part.url} if part.url else inline)})
    return content
