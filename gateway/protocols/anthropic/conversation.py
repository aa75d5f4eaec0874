"""Reads the system prompt, turns and tools of a Messages request into the neutral form."""

from itertools import pairwise

from gateway.core.chat import Document, Image, Message, Part, Reasoning, Text, Tool, ToolCall, ToolResult
from gateway.core.errors import unsupported
from gateway.protocols.anthropic.ids import read_call_id
from gateway.protocols.fields import Fields
from gateway.protocols.signatures import read_thinking_signature
from gateway.protocols.values import object_text

_BILLING_HEADER = "x-anthropic-billing-header:"
_ROLES = ("user", "assistant", "system")


class Conversation:
    """Reads turns and tools at once, since a system message may change the tools and the effort."""

    def __init__(self, request: Fields) -> None:
        self.messages: list[Message] = []
        self.effort: str | None = None
        self._tools = [_tool(tool) for tool in request.children("tools")]
        self._removed: set[str] = set()
        self._add_instructions(_blocks(request, "system"))
        turns = request.children("messages")
        if not turns:
            raise request.invalid("messages", "a list of at least one message")
        roles = [turn.one_of("role", _ROLES) for turn in turns]
        last_user = max((index for index, role in enumerate(roles) if role == "user"), default=-1)
        for index, (role, turn) in enumerate(zip(roles, turns, strict=True)):
            if role == "system":
                self._read_system_turn(turn, superseded=index < last_user)
            else:
                self._add(Message("user" if role == "user" else "assistant", _parts(turn, role)))
        for earlier, later in pairwise(self.messages):
            _order_results(earlier, later)

    @property
    def tools(self) -> list[Tool]:
        return [tool for tool in self._tools if tool.name not in self._removed]

    def _add(self, message: Message) -> None:
        """Join consecutive messages of one role, as Anthropic does and many chat templates require."""
        if self.messages and self.messages[-1].role == message.role:
            self.messages[-1].parts += message.parts
        elif message.parts or message.role == "user":
            self.messages.append(message)

    def _read_system_turn(self, turn: Fields, superseded: bool) -> None:
        if config := turn.child("output_config"):
            self.effort = config.text("effort") or self.effort
        texts = []
        for block in _blocks(turn, "content"):
            if block.get("type") in ("tool_addition", "tool_removal"):
                self._change_tools(block)
            else:
                texts.append(block)
        if not (superseded and turn.text("clear_at") == "next_user_message"):
            self._add_instructions(texts)

    def _add_instructions(self, blocks: list[Fields]) -> None:
        parts: list[Part] = [text for text in map(_instruction, blocks) if text.text]
        if parts:
            # Many templates allow system text only at the start, and moving it there would spoil the
            # engine's prefix cache. So later instructions stay in place, in the user's turn.
            has_begun = bool(self.messages) and self.messages[-1].role != "system"
            self._add(Message("user" if has_begun else "system", parts))

    def _change_tools(self, block: Fields) -> None:
        subject = block.required_child("tool")
        if subject.get("type") == "tool_definition":
            self._tools.append(_tool(subject.required_child("definition")))
            name = self._tools[-1].name
        elif subject.get("type") == "tool_reference":
            name = subject.required_text("name")
        else:
            raise subject.unsupported("type")
        if block.get("type") == "tool_removal":
            self._removed.add(name)
        else:
            self._removed.discard(name)


def _order_results(calling: Message, answering: Message) -> None:
    """Sort results into call order, because a template without ids pairs them by position."""
    places = {part.id: place for place, part in enumerate(calling.parts) if isinstance(part, ToolCall)}
    if places:
        last = len(calling.parts)
        answering.parts.sort(key=lambda p: places.get(p.call_id, last) if isinstance(p, ToolResult) else last)


def _tool(tool: Fields) -> Tool:
    kind = tool.text("type")
    if kind not in (None, "custom"):
        name = tool.text("name") or kind
        raise unsupported(
            f"The tool {name[:80]!r} ({tool.path('type')} {kind[:80]!r}) is built into Anthropic's API, "
            "and this model's backend takes only tools with an input_schema.",
            tool.path("type"),
        )
    return Tool(
        tool.required_text("name"),
        tool.text("description"),
        tool.mapping("input_schema"),
        tool.flag("strict"),
        tool.mapping("cache_control"),
    )


def _blocks(owner: Fields, name: str) -> list[Fields]:
    value = owner.get(name)
    if type(value) is str:
        return [Fields({"type": "text", "text": value}, owner.path(name))]
    return owner.children(name, "a string or a list of blocks")


def _instruction(block: Fields) -> Text:
    block.one_of("type", ("text",))
    text = block.required_text("text")
    if text.startswith(_BILLING_HEADER):
        # This Claude Code header differs on every request, which would defeat the prefix cache.
        text = text.partition("\n")[2].lstrip("\n")
    return Text(text, block.mapping("cache_control"))


def _parts(turn: Fields, role: str) -> list[Part]:
    if turn.get("content") is None:
        raise turn.invalid("content", "a string or a list of blocks")
    parts: list[Part] = []
    for block in _blocks(turn, "content"):
        match block.get("type"), role:
            case "tool_result", "user":
                parts.append(_tool_result(block))
            case "text", "assistant" if block.get("text") == "":
                pass  # Empty text would be mistaken for a prefill.
            case "tool_use", "assistant":
                parts.append(_tool_call(block))
            case "thinking", "assistant":
                signature = read_thinking_signature(block.text("signature"))
                parts.append(Reasoning(block.required_text("thinking"), signature))
            case "redacted_thinking", "assistant":
                if signature := read_thinking_signature(block.required_text("data")):
                    parts.append(Reasoning("", signature, redacted=True))
            case "tool_result" | "tool_use" | "thinking" | "redacted_thinking", _:
                raise block.invalid("type", f"a kind of block that the {role} may send")
            case _:
                parts += _content(block)
    return parts


def _tool_call(block: Fields) -> ToolCall:
    id, signature = read_call_id(block.required_text("id"))
    arguments = object_text(block.mapping("input"))
    return ToolCall(id, block.required_text("name"), arguments, signature, block.mapping("cache_control"))


def _tool_result(block: Fields) -> ToolResult:
    block.refuse({"status": ("completed", "failed")})
    return ToolResult(
        read_call_id(block.required_text("tool_use_id"))[0],
        [part for inner in _blocks(block, "content") for part in _content(inner)],
        bool(block.flag("is_error")) or block.get("status") == "failed",
        block.mapping("cache_control"),
    )


def _content(block: Fields) -> list[Text | Image | Document]:
    parts: list[Text | Image | Document]
    match block.required_text("type"):
        case "text":
            parts = [Text(block.required_text("text"))]
        case "image":
            parts = [Image(*_source(block.required_child("source")))]
        case "document":
            parts = _document(block)
        case "search_result":
            parts = _citable(block, ("title", "source"), _blocks(block, "content"))
        case "tool_reference":
            parts = [Text(f"The tool {block.required_text('tool_name')} is available.")]
        case _:
            raise block.unsupported("type")
    if parts and (cache := block.mapping("cache_control")):
        parts[-1].cache = cache
    return parts


def _document(block: Fields) -> list[Text | Image | Document]:
    source = block.required_child("source")
    if source.get("type") == "content":
        return _citable(block, ("title", "context"), _blocks(source, "content"))
    if source.get("type") == "text":
        return [*_citable(block, ("title", "context"), []), Text(source.required_text("data"))]
    return [*_citable(block, ("context",), []), Document(*_source(source), name=block.text("title"))]


def _citable(block: Fields, labels: tuple[str, ...], content: list[Fields]) -> list[Text | Image | Document]:
    """Convert a citable block to plain content, headed by the fields that `labels` names."""
    if (citations := block.child("citations")) and citations.flag("enabled"):
        raise block.unsupported("citations")
    heading = "\n".join(f"{label.title()}: {text}" for label in labels if (text := block.text(label)))
    parts = [part for inner in content for part in _content(inner)]
    return [Text(heading), *parts] if heading else parts


def _source(source: Fields) -> tuple[str | None, str | None, str | None]:
    """The data, media type and URL of an image or a file."""
    match source.required_text("type"):
        case "base64":
            return source.required_text("data"), source.required_text("media_type"), None
        case "url":
            return None, None, source.required_text("url")
        case _:
            raise source.unsupported("type", "Send the content itself, as base64.")
