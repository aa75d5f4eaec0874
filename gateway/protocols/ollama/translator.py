"""Every chat API, on Ollama's `/api/chat`."""

from secrets import token_hex
from typing import Any

import msgspec

from gateway.core.chat import (
    Answer,
    Chat,
    Document,
    Image,
    Message,
    Part,
    Reasoning,
    Text,
    Thinking,
    Tool,
    ToolCall,
    ToolResult,
)
from gateway.core.errors import unsupported
from gateway.core.events import Event, Finish, ReasoningDelta, Start, TextDelta, ToolCallDelta, ToolCallStart
from gateway.protocols.answers import answer_from
from gateway.protocols.format import Translator
from gateway.protocols.ollama.answer import MAX_TOKENS_PATHS, NEVER_CUT, Line, read_line
from gateway.protocols.stream import StreamReader
from gateway.protocols.turns import arguments_of, check_demands, without_none
from gateway.wire.frames import Frame, Framer, LineFramer

Json = dict[str, Any]

_LEVEL_OF_EFFORT = {"minimal": "low", "low": "low", "medium": "medium"}


class OllamaTranslator(Translator):
    max_tokens_paths = MAX_TOKENS_PATHS

    def framer(self) -> Framer:
        return LineFramer()

    def write_request(self, chat: Chat, model: str, stream: bool) -> Json:
        check_demands(chat)
        return without_none(
            model=model,
            messages=_messages(chat.messages),
            tools=_tools(chat),
            format=chat.output and (chat.output.schema or "json"),
            think=chat.thinking and _think(chat.thinking),
            options=_options(chat),
            stream=stream,
            **NEVER_CUT,
        )

    def read_answer(self, answer: Json, model: str) -> Answer:
        return answer_from(_Reader(model).read_line(msgspec.convert(answer, Line)))

    def stream_reader(self, model: str) -> StreamReader:
        return _Reader(model)


def _messages(messages: list[Message]) -> list[Json]:
    written: list[Json] = []
    tool_names: dict[str, str] = {}
    for message in messages:
        results = [part for part in message.parts if isinstance(part, ToolResult)]
        for result in results:
            call = without_none(tool_call_id=result.call_id, tool_name=tool_names.get(result.call_id))
            failure = [Text("Error:")] if result.is_error else []  # Ollama has no field for it.
            written.append(_message("tool", [*failure, *result.content]) | call)
        if len(results) < len(message.parts) or not results:
            written.append(_message(message.role, message.parts))
        tool_names |= {part.id: part.name for part in message.parts if isinstance(part, ToolCall)}
    return written


def _message(role: str, parts: list[Part]) -> Json:
    texts, thoughts, images, calls = [], [], [], []
    for part in parts:
        if isinstance(part, Text):
            texts.append(part.text)
        elif isinstance(part, Reasoning) and part.signature is None:
            thoughts.append(part.text)
        elif isinstance(part, ToolCall):
            calls.append({"id": part.id, "function": {"name": part.name, "arguments": arguments_of(part)}})
        elif isinstance(part, Image):
            if part.data is None:
                raise unsupported("Ollama takes an image as base64 data, not as a URL.", "messages")
            images.append(part.data)
        elif isinstance(part, Document):
            raise unsupported("Ollama takes no documents.", "messages")
    return without_none(
        role=role,
        content="\n".join(texts),
        thinking="\n".join(thoughts) or None,
        images=images or None,
        tool_calls=calls or None,
    )


def _tools(chat: Chat) -> list[Json] | None:
    mode = chat.tool_choice.mode if chat.tool_choice else "auto"
    if mode == "required":
        raise unsupported(
            "Ollama cannot be made to call a tool: tool_choice must be auto or none.", "tool_choice"
        )
    return [_tool(tool) for tool in chat.tools] if chat.tools and mode == "auto" else None


def _tool(tool: Tool) -> Json:
    function = without_none(name=tool.name, description=tool.description, parameters=tool.parameters)
    return {"type": "function", "function": function}


def _think(thinking: Thinking) -> bool | str:
    if thinking.enabled and thinking.effort:
        return _LEVEL_OF_EFFORT.get(thinking.effort, "high")
    return thinking.enabled


def _options(chat: Chat) -> Json:
    return without_none(
        num_predict=chat.max_tokens,
        temperature=chat.temperature,
        top_p=chat.top_p,
        top_k=chat.top_k,
        seed=chat.seed,
        presence_penalty=chat.presence_penalty,
        frequency_penalty=chat.frequency_penalty,
        stop=chat.stop or None,
    )


class _Reader(StreamReader):
    def __init__(self, model: str) -> None:
        self._model = model
        self._started = False
        self._calls = 0

    def read(self, frame: Frame) -> list[Event]:
        return self.read_line(read_line(frame.data))

    def read_line(self, line: Line) -> list[Event]:
        events: list[Event] = []
        if not self._started:
            self._started = True
            events.append(Start(token_hex(12), line.model or self._model))
        if message := line.message:
            if message.thinking:
                events.append(ReasoningDelta(message.thinking))
            if message.content:
                events.append(TextDelta(message.content))
            for call in message.tool_calls or ():
                arguments = msgspec.json.encode(call.function.arguments or {}).decode()
                events.append(
                    ToolCallStart(self._calls, call.id or f"call_{token_hex(12)}", call.function.name)
                )
                events.append(ToolCallDelta(self._calls, arguments))
                self._calls += 1
        if line.done:
            finish = line.finish()
            events.append(
                Finish("tool_calls" if self._calls and finish == "stop" else finish, None, line.usage())
            )
        return events
