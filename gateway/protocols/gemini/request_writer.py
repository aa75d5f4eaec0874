"""Writes a neutral chat as a `generateContent` request."""

from base64 import b64encode
from itertools import groupby

from gateway.core.chat import (
    Chat,
    Image,
    Issuer,
    Media,
    Message,
    Part,
    Reasoning,
    Signature,
    Text,
    Thinking,
    Tool,
    ToolCall,
    ToolResult,
)
from gateway.core.errors import invalid_request
from gateway.protocols.turns import system_text, write_turns
from gateway.protocols.values import Json, arguments_of, positive_maximum, without_none

GENERATED_ID = "call_gw"
"""Marks an id that the gateway generated for a call without one. It is not sent back to Gemini."""

_PLACEHOLDER_SIGNATURE = b64encode(b"skip_thought_signature_validator").decode()
"""Google's documented placeholder for a call that it did not sign, such as another model's."""

_ROLES = {"user": "user", "assistant": "model"}
_MODES = {"auto": "AUTO", "required": "ANY", "none": "NONE"}

# Every thinking model takes a budget up to this one, while only the newer ones take a level.
_MAX_BUDGET = 24576
_BUDGET_OF_EFFORT = {"minimal": 512, "low": 1024, "medium": 8192}

_TYPE_OF_EXTENSION = {
    **{name: f"image/{name}" for name in ("png", "webp", "gif", "heic", "heif")},
    "txt": "text/plain",
    "md": "text/markdown",
    "html": "text/html",
    "csv": "text/csv",
}


def write_request(chat: Chat, issuer: Issuer) -> Json:
    body: Json = {"contents": _contents(chat.messages, issuer)}
    if instruction := [{"text": part.text} for part in system_text(chat.messages) if part.text]:
        body["systemInstruction"] = {"parts": instruction}
    if chat.tools:
        body["tools"] = [{"functionDeclarations": [_declaration(tool) for tool in chat.tools]}]
        if calling := _calling_config(chat):
            body["toolConfig"] = {"functionCallingConfig": calling}
    if config := _generation_config(chat):
        body["generationConfig"] = config
    return body


def _contents(messages: list[Message], issuer: Issuer) -> list[Json]:
    calls: dict[str, tuple[int, str]] = {}

    def write_parts(turn: Message) -> list[Json]:
        if turn.role == "user":
            return _user_parts(turn.parts, calls)
        calls.update({c.id: (i, c.name) for i, c in enumerate(turn.parts) if isinstance(c, ToolCall)})
        return _model_parts(turn.parts, issuer)

    # Vertex rejects other parts after tool results, so the results get a turn of their own.
    return [
        {"role": _ROLES[turn["role"]], "parts": list(parts)}
        for turn in write_turns(messages, write_parts)
        for _, parts in groupby(turn["content"], lambda part: "functionResponse" in part)
    ]


def _user_parts(parts: list[Part], calls: dict[str, tuple[int, str]]) -> list[Json]:
    """Results come first and in call order, because Gemini pairs those without ids by position."""
    results = [part for part in parts if isinstance(part, ToolResult)]
    for result in results:
        if result.call_id not in calls:
            message = f"The tool result {result.call_id[:100]!r} answers no earlier tool call."
            raise invalid_request(message, "messages")
    results.sort(key=lambda result: calls[result.call_id])
    written = [_function_response(result, calls[result.call_id][1]) for result in results]
    # Only the newest models accept media inside a result, so it goes after the results.
    media = [part for result in results for part in result.content if not isinstance(part, Text)]
    for part in (*media, *parts):
        if isinstance(part, Media):
            written.append(_media(part))
        elif isinstance(part, Text) and part.text:
            written.append({"text": part.text})
    return written


def _model_parts(parts: list[Part], issuer: Issuer) -> list[Json]:
    written: list[Json] = []
    text_signature = None
    for part in parts:
        if isinstance(part, Reasoning) and (signature := _value_if_from(part.signature, issuer)):
            if part.redacted:
                text_signature = signature
            else:
                written.append({"text": part.text, "thought": True, "thoughtSignature": signature})
        elif isinstance(part, Text) and part.text:
            written.append(without_none(text=part.text, thoughtSignature=text_signature))
            text_signature = None
        elif isinstance(part, ToolCall):
            call = without_none(id=_gemini_id(part.id), name=part.name, args=arguments_of(part))
            signature = _value_if_from(part.signature, issuer)
            written.append(without_none(functionCall=call, thoughtSignature=signature))
        elif isinstance(part, Media):
            written.append(_media(part))
    # Of parallel calls, only the first is signed.
    if first_call := next((part for part in written if "functionCall" in part), None):
        first_call.setdefault("thoughtSignature", _PLACEHOLDER_SIGNATURE)
    return written


def _value_if_from(signature: Signature | None, issuer: Issuer) -> str | None:
    return signature.value if signature and signature.issuer == issuer else None


def _gemini_id(id: str) -> str | None:
    return None if id.startswith(GENERATED_ID) else id


def _function_response(result: ToolResult, name: str) -> Json:
    text = "\n".join(part.text for part in result.content if isinstance(part, Text))
    response = {"error" if result.is_error else "output": text}
    return {"functionResponse": without_none(id=_gemini_id(result.call_id), name=name, response=response)}


def _media(part: Media) -> Json:
    default_type = "image/jpeg" if isinstance(part, Image) else "application/pdf"
    if part.url is None:
        return {"inlineData": {"mimeType": part.media_type or default_type, "data": part.data}}
    # Gemini requires a type, and the gateway does not fetch the file to learn it.
    extension = part.url.partition("?")[0].rpartition(".")[2].lower()
    media_type = part.media_type or _TYPE_OF_EXTENSION.get(extension, default_type)
    return {"fileData": {"mimeType": media_type, "fileUri": part.url}}


def _declaration(tool: Tool) -> Json:
    return without_none(
        name=tool.name, description=tool.description, parametersJsonSchema=tool.parameters or None
    )


def _calling_config(chat: Chat) -> Json | None:
    choice = chat.tool_choice
    if (choice is None or choice.mode == "auto") and any(tool.strict for tool in chat.tools):
        return {"mode": "VALIDATED"}  # Like AUTO, but calls must match their schemas.
    if choice is None:
        return None
    return without_none(mode=_MODES[choice.mode], allowedFunctionNames=[choice.name] if choice.name else None)


def _generation_config(chat: Chat) -> Json:
    return without_none(
        maxOutputTokens=positive_maximum(chat.max_tokens),
        temperature=chat.temperature,
        topP=chat.top_p,
        topK=chat.top_k,
        seed=chat.seed,
        # Models without penalties refuse even a zero.
        presencePenalty=chat.presence_penalty or None,
        frequencyPenalty=chat.frequency_penalty or None,
        stopSequences=chat.stop or None,
        responseMimeType="application/json" if chat.output else None,
        responseJsonSchema=chat.output.schema if chat.output else None,
        thinkingConfig=_thinking_config(chat.thinking) if chat.thinking else None,
    )


def _thinking_config(thinking: Thinking) -> Json:
    if not thinking.enabled:
        return {"thinkingBudget": 0}
    budget = thinking.budget_tokens
    if budget is None and thinking.effort:
        budget = _BUDGET_OF_EFFORT.get(thinking.effort, _MAX_BUDGET)
    return {"includeThoughts": True, "thinkingBudget": -1 if budget is None else min(budget, _MAX_BUDGET)}
