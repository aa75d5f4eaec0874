"""Writes a neutral chat as a chat completion request."""

from collections.abc import Sequence

from gateway.core.chat import (
    Chat,
    Document,
    Image,
    JsonOutput,
    Media,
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
from gateway.protocols.openai.message_repairs import with_short_ids
from gateway.protocols.signatures import read_model_signature
from gateway.protocols.turns import NO_PREFILL, split_system
from gateway.protocols.values import Json, common_effort, hashed, without_none

_MAX_USER = 64


def write_request(chat: Chat, model: str, stream: bool, hosted: bool) -> Json:
    messages = _messages(chat.messages, model, hosted)
    body: Json = {
        "model": model,
        "messages": with_short_ids(messages) if hosted else messages,
        "max_completion_tokens" if hosted else "max_tokens": chat.max_tokens,
        **sampling_settings(chat),
        "reasoning_effort": effort_of(chat.thinking),
        "response_format": chat.output and _response_format(chat.output),
        "user": chat.user and user_id(chat.user),
        "prompt_cache_key": user_id(chat.cache_key) if hosted and chat.cache_key else None,
        "cache_salt": chat.cache_salt,
    }
    if chat.tools:
        body["tools"] = [_tool(tool) for tool in chat.tools]
        body["tool_choice"] = chat.tool_choice and _tool_choice(chat.tool_choice)
        body["parallel_tool_calls"] = chat.parallel_tool_calls
    if not hosted:
        body |= _extensions(chat)
    elif chat.prefill:
        raise unsupported(NO_PREFILL, "messages")
    if stream:
        body |= {"stream": True, "stream_options": {"include_usage": True}}
    return without_none(**body)


def sampling_settings(chat: Chat) -> Json:
    """The settings that OpenAI and Ollama name as `Chat` does."""
    names = ("temperature", "top_p", "seed", "presence_penalty", "frequency_penalty")
    return {name: getattr(chat, name) for name in names} | {"stop": chat.stop or None}


def _extensions(chat: Chat) -> Json:
    fields: Json = {"top_k": chat.top_k}
    if chat.thinking:
        fields["chat_template_kwargs"] = {"enable_thinking": chat.thinking.enabled}
    if chat.prefill:
        fields |= {"continue_final_message": True, "add_generation_prompt": False}
    return fields


def effort_of(thinking: Thinking | None) -> str | None:
    if thinking is None or not thinking.enabled:
        return None
    if thinking.effort:
        return common_effort(thinking.effort)
    if thinking.budget_tokens is None:
        return None
    return "low" if thinking.budget_tokens < 4096 else "medium" if thinking.budget_tokens < 16384 else "high"


def user_id(user: str) -> str:
    """Claude Code's ids are longer than OpenAI allows."""
    return user if len(user) <= _MAX_USER else hashed(user)


def _tool(tool: Tool) -> Json:
    function = without_none(
        name=tool.name,
        description=tool.description,
        parameters=tool.parameters or {"type": "object", "properties": {}},
        strict=tool.strict or None,
    )
    return {"type": "function", "function": function}


def _tool_choice(choice: ToolChoice) -> str | Json:
    return {"type": "function", "function": {"name": choice.name}} if choice.name else choice.mode


def _response_format(output: JsonOutput) -> Json:
    if output.schema is None:
        return {"type": "json_object"}
    spec = without_none(name=output.name or "response", schema=output.schema, strict=output.strict)
    return {"type": "json_schema", "json_schema": spec}


def _messages(messages: list[Message], model: str, hosted: bool) -> list[Json]:
    # Many chat templates read one opening system message, and drop or refuse a second.
    system, conversation = split_system(messages)
    written = _system(system)
    for message in conversation:
        if message.role == "user":
            written += _user(message.parts)
        elif message.role == "assistant":
            written.append(_assistant(message.parts, model, hosted))
        else:
            written += _system(message.parts)
    return written


def text_of(parts: Sequence[Part], separator: str = "\n") -> str:
    return separator.join([part.text for part in parts if isinstance(part, Text) and part.text])


def _system(parts: list[Part]) -> list[Json]:
    text = text_of(parts, "\n\n")
    return [{"role": "system", "content": text}] if text else []


def _assistant(parts: list[Part], model: str, hosted: bool) -> Json:
    calls = [_call(part, model) for part in parts if isinstance(part, ToolCall)]
    message: Json = {"role": "assistant", "content": text_of(parts) or (None if calls else "")}
    thoughts = [part for part in parts if isinstance(part, Reasoning)]
    reasoning = "\n".join([thought.text for thought in thoughts if thought.text])
    if reasoning and not hosted:  # vLLM reads the first name, SGLang and llama.cpp the second.
        message |= {"reasoning": reasoning, "reasoning_content": reasoning}
    signed = (read_model_signature(thought.signature, "chat", model) for thought in thoughts)
    if details := [detail for each in signed if isinstance(each, list) for detail in each]:
        message["reasoning_details"] = details
    if calls:
        message["tool_calls"] = calls
    return message


def _call(call: ToolCall, model: str) -> Json:
    function = {"name": call.name, "arguments": call.arguments}
    extra_content = read_model_signature(call.signature, "chat", model)
    return without_none(id=call.id, type="function", function=function, extra_content=extra_content)


def _user(parts: list[Part]) -> list[Json]:
    """Tool messages must directly follow their calls and hold only text, so their images come after them."""
    written = []
    content: list[Text | Image | Document] = []
    for part in parts:
        if isinstance(part, ToolResult):
            attached = [inner for inner in part.content if not isinstance(inner, Text)]
            written.append(_result(part, bool(attached)))
            if attached:
                content += [Text(f"Attached to the result of tool call {part.call_id}:"), *attached]
        elif isinstance(part, (Text, Image, Document)):
            content.append(part)
    if content or not written:
        written.append({"role": "user", "content": _content(content)})
    return written


def _result(result: ToolResult, has_attachments: bool) -> Json:
    text = result_text(result, "The result is attached below." if has_attachments else "")
    return {"role": "tool", "tool_call_id": result.call_id, "content": text}


def result_text(result: ToolResult, if_empty: str = "") -> str:
    text = text_of(result.content) or if_empty
    return f"Error: {text}" if result.is_error and text[:5].lower() != "error" else text


def _content(parts: list[Text | Image | Document]) -> str | list[Json]:
    if not parts or (len(parts) == 1 and isinstance(parts[0], Text)):
        return text_of(parts)
    return [_part(part) for part in parts]


def _part(part: Text | Image | Document) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if isinstance(part, Image):
        image = {"url": part.url or data_url(part)}
        if part.detail in ("low", "high"):  # Engines refuse "original", and "auto" is the default.
            image["detail"] = part.detail
        return {"type": "image_url", "image_url": image}
    if part.url:
        raise unsupported("This backend takes no document by URL. Send the file's data instead.", "messages")
    return {"type": "file", "file": {"filename": part.name or "document.pdf", "file_data": data_url(part)}}


def data_url(media: Media) -> str:
    return f"data:{media.media_type};base64,{media.data}"
