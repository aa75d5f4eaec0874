"""Writes a neutral chat as a Converse request."""

import re
from collections.abc import Iterator, Sequence

from gateway.core.chat import (
    CacheControl,
    Chat,
    Document,
    Image,
    Issuer,
    JsonOutput,
    Media,
    Message,
    Part,
    Reasoning,
    Text,
    Tool,
    ToolCall,
    ToolChoice,
    ToolResult,
)
from gateway.core.errors import unsupported
from gateway.protocols import schemas
from gateway.protocols.anthropic.thinking import (
    is_on,
    write_effort,
    write_max_tokens,
    write_sampling,
    write_thinking,
)
from gateway.protocols.bedrock.claude import as_anthropic
from gateway.protocols.bedrock.models import issuer_of, may_be_claude, vendor_of
from gateway.protocols.turns import UniqueIds, system_text, write_turns
from gateway.protocols.values import (
    Json,
    arguments_of,
    hashed,
    object_text,
    positive_maximum,
    required_schema,
    without_none,
)

_VALID_ID = re.compile(r"[a-zA-Z0-9_.:-]{1,64}")
_NAME_WORD = re.compile(r"[a-zA-Z0-9()\[\]-]+")
_IMAGE_FORMATS = {"image/jpg": "jpeg", **{f"image/{name}": name for name in ("png", "jpeg", "gif", "webp")}}
_DOCUMENT_FORMATS = {
    "application/pdf": "pdf",
    "application/msword": "doc",
    "application/vnd.ms-excel": "xls",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document": "docx",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet": "xlsx",
    "text/csv": "csv",
    "text/html": "html",
    "text/markdown": "md",
    "text/plain": "txt",
}


def write_request(chat: Chat, model: str, stream: bool) -> Json:
    is_claude = may_be_claude(model)
    tool_config = _tool_config(chat, is_claude)
    # Only Anthropic's and Amazon's models accept cache points, and a tool result's status and images.
    is_full_featured = is_claude or vendor_of(model) == "amazon"
    writer = _BlockWriter(issuer_of(model), caches=is_full_featured, tools=tool_config is not None)
    messages = chat.messages
    if tool_config is not None and not is_full_featured:
        messages = list(map(_plain_results, messages))
    turns = write_turns(messages, lambda message: _with_text_for_documents(writer.write(message.parts)))
    if turns[0]["role"] == "assistant":  # Converse requires the user to speak first.
        turns.insert(0, {"role": "user", "content": [{"text": "(start of the conversation)"}]})
    thinking = write_thinking(chat, as_anthropic(turns)) if is_claude else None
    sampling, max_tokens = write_sampling(chat, thinking), positive_maximum(chat.max_tokens)
    if is_on(thinking) or vendor_of(model) == "anthropic":
        # Bedrock's own default for Claude is only 4,096, which may also be below the thinking budget.
        max_tokens = write_max_tokens(chat)
    inference = without_none(
        maxTokens=max_tokens,
        stopSequences=chat.stop or None,
        temperature=sampling.get("temperature"),
        topP=sampling.get("top_p"),
    )
    output = without_none(
        textFormat=chat.output and _text_format(chat.output, is_claude),
        effort=write_effort(chat) if is_claude else None,
    )
    for_claude = without_none(thinking=thinking, top_k=sampling.get("top_k")) if is_claude else None
    stop_path = "/delta/stop_sequence" if stream else "/stop_sequence"
    return without_none(
        messages=turns,
        system=writer.write(system_text(chat.messages)) or None,
        inferenceConfig=inference or None,
        toolConfig=tool_config,
        outputConfig=output or None,
        additionalModelRequestFields=for_claude or None,
        additionalModelResponseFieldPaths=[stop_path] if chat.stop else None,
    )


def _plain_results(message: Message) -> Message:
    """Write a result's failure as text, and move its images after it."""
    parts: list[Part] = []
    for part in message.parts:
        if not isinstance(part, ToolResult):
            parts.append(part)
            continue
        images = [inner for inner in part.content if isinstance(inner, Image)]
        content: list[Text | Image | Document] = [Text("Error:")] if part.is_error else []
        content += [inner for inner in part.content if not isinstance(inner, Image)]
        if images:
            content.append(Text("The result's images follow."))
        parts += [ToolResult(part.call_id, content), *images]
    return Message(message.role, parts)


def _with_text_for_documents(blocks: list[Json]) -> list[Json]:
    """Converse refuses a document in a turn that has no text."""
    first = next((index for index, block in enumerate(blocks) if "document" in block), None)
    if first is None or any("text" in block for block in blocks):
        return blocks
    return [*blocks[:first], {"text": "(attached)"}, *blocks[first:]]


def _tool_config(chat: Chat, is_claude: bool) -> Json | None:
    choice = chat.tool_choice or ToolChoice("auto")
    if not chat.tools or choice.mode == "none":  # Converse has no "none", so no tool is offered.
        return None
    tools = []
    for tool in chat.tools:
        tools.append({"toolSpec": _tool_spec(tool, is_claude)})
        if tool.cache and is_claude:  # Amazon's models reject cache points here.
            tools.append(_cache_point(tool.cache))
    if choice.mode == "auto":  # It is the default, and some models refuse any `toolChoice`.
        return {"tools": tools}
    return {"tools": tools, "toolChoice": {"tool": {"name": choice.name}} if choice.name else {"any": {}}}


def _tool_spec(tool: Tool, is_claude: bool) -> Json:
    schema = schemas.with_object_root({"type": "object", **(tool.parameters or {"properties": {}})})
    return without_none(
        name=tool.name,
        description=tool.description or None,
        inputSchema={"json": schemas.for_claude(schema) if tool.strict and is_claude else schema},
        strict=tool.strict or None,
    )


def _text_format(output: JsonOutput, is_claude: bool) -> Json:
    schema = required_schema(output, "Bedrock")
    text = object_text(schemas.for_claude(schema) if is_claude else schema)
    definition = without_none(schema=text, name=output.name)
    return {"type": "json_schema", "structure": {"jsonSchema": definition}}


def _cache_point(mark: CacheControl) -> Json:
    return {"cachePoint": without_none(type="default", ttl="1h" if mark.get("ttl") == "1h" else None)}


class _BlockWriter:
    """Without `tools`, calls and results are written as text, because Converse would reject them."""

    def __init__(self, issuer: Issuer, *, caches: bool, tools: bool) -> None:
        self._issuer = issuer
        self._caches = caches
        self._tools = tools
        self._ids = UniqueIds(_valid_id)
        self._document_names = UniqueIds(_valid_name)

    def write(self, parts: Sequence[Part]) -> list[Json]:
        blocks: list[Json] = []
        for part in sorted(parts, key=lambda part: not isinstance(part, ToolResult)):
            blocks += self._blocks(part)
            mark = _cache_control_of(part) if self._caches else None
            if mark and blocks and _may_precede_cache_point(blocks[-1]):
                blocks.append(_cache_point(mark))
        return blocks

    def _blocks(self, part: Part) -> Iterator[Json]:
        match part:
            case Text() if part.text.strip():
                yield {"text": part.text}
            case Image():
                yield {"image": {"format": _format(part, _IMAGE_FORMATS), "source": {"bytes": part.data}}}
            case Document():
                format, name = _format(part, _DOCUMENT_FORMATS), self._document_names.new(part.name or "")
                yield {"document": {"format": format, "name": name, "source": {"bytes": part.data}}}
            case Reasoning(signature=signature) if signature and signature.issuer == self._issuer:
                signed = {"reasoningText": {"text": part.text, "signature": signature.value}}
                yield {"reasoningContent": {"redactedContent": signature.value} if part.redacted else signed}
            case ToolCall():
                yield self._call(part)
            case ToolResult():
                yield from self._result(part)

    def _call(self, call: ToolCall) -> Json:
        if not self._tools:
            return {"text": f"[Tool call {call.id}: {call.name}({call.arguments})]"}
        id = self._ids.new(call.id)
        return {"toolUse": {"toolUseId": id, "name": call.name, "input": arguments_of(call)}}

    def _result(self, result: ToolResult) -> list[Json]:
        content = [block for part in result.content for block in self._blocks(part)]
        if not self._tools:
            outcome = "Error from" if result.is_error else "Result of"
            return [{"text": f"[{outcome} tool call {result.call_id}]"}, *content]
        written = without_none(
            toolUseId=self._ids.latest(result.call_id),
            content=content or [{"text": "(no output)"}],  # Converse refuses an empty one.
            status="error" if result.is_error else None,
        )
        return [{"toolResult": written}]


def _cache_control_of(part: Part) -> CacheControl | None:
    if isinstance(part, ToolResult):
        return part.cache or next((inner.cache for inner in part.content if inner.cache), None)
    return None if isinstance(part, Reasoning) else part.cache


def _may_precede_cache_point(block: Json) -> bool:
    return "cachePoint" not in block and "reasoningContent" not in block


def _valid_id(id: str) -> str:
    return id if _VALID_ID.fullmatch(id) else "call_" + hashed(id)[:32]


def _valid_name(name: str) -> str:
    return " ".join(_NAME_WORD.findall(name[:180])) or "document"


def _format(part: Media, formats: dict[str, str]) -> str:
    kind = "an image" if isinstance(part, Image) else "a document"
    if part.data is None:
        raise unsupported(f"Bedrock takes {kind} as base64 data, not as a URL.", "messages")
    media_type = (part.media_type or "application/pdf").lower()
    if media_type not in formats:
        raise unsupported(f"Bedrock does not take {kind} of type {media_type[:100]!r}.", "messages")
    return formats[media_type]
