"""Every chat API, on Bedrock's Converse."""

from typing import Any

import msgspec

from gateway.core.chat import Answer, Chat, JsonOutput, Message, Tool, ToolChoice
from gateway.core.errors import invalid_request, unsupported
from gateway.protocols.anthropic.thinking import claude_effort
from gateway.protocols.converse.claude import thinking_fields
from gateway.protocols.converse.content import BlockWriter, cache_point
from gateway.protocols.converse.errors import stream_error
from gateway.protocols.converse.models import issuer_of, may_be_claude, vendor_of
from gateway.protocols.converse.reader import ConverseReader, read_answer
from gateway.protocols.format import Translator
from gateway.protocols.stream import StreamReader
from gateway.protocols.turns import check_demands, split_turns, without_none
from gateway.wire.event_stream import EventStreamFramer
from gateway.wire.frames import Framer

Json = dict[str, Any]


class ConverseTranslator(Translator):
    max_tokens_paths = (("inferenceConfig", "maxTokens"),)

    def framer(self) -> Framer:
        return EventStreamFramer(stream_error)

    def write_request(self, chat: Chat, model: str, stream: bool) -> Json:
        check_demands(chat)
        is_claude = may_be_claude(model)
        tool_config = _tool_config(chat, caches=is_claude)
        # Other vendors' models refuse a cache point, and Amazon's refuse one among the tools.
        caches = is_claude or vendor_of(model) == "amazon"
        writer = BlockWriter(issuer_of(model), caches=caches, tools=tool_config is not None)
        system, turns = split_turns(chat.messages)
        messages = _messages(turns, writer)
        thinking, max_tokens = thinking_fields(chat, messages) if is_claude else (None, chat.max_tokens)
        inference = without_none(maxTokens=max_tokens, stopSequences=chat.stop or None)
        additional = without_none(thinking=thinking)
        if thinking is None or thinking["type"] == "disabled":  # Thinking fixes how Claude samples.
            inference |= _sampling(chat)
            if is_claude and chat.top_k and chat.top_k > 0:
                additional["top_k"] = chat.top_k
        return without_none(
            messages=messages,
            system=writer.write(system) or None,
            inferenceConfig=inference or None,
            toolConfig=tool_config,
            outputConfig=_output_config(chat, is_claude) or None,
            additionalModelRequestFields=additional or None,
            additionalModelResponseFieldPaths=["/stop_sequence"] if chat.stop else None,
        )

    def read_answer(self, answer: Json, model: str) -> Answer:
        return read_answer(answer, model)

    def stream_reader(self, model: str) -> StreamReader:
        return ConverseReader(model)


def _messages(turns: list[Message], writer: BlockWriter) -> list[Json]:
    messages: list[Json] = []
    for turn in turns:
        blocks = writer.write(turn.parts)
        if messages and messages[-1]["role"] == turn.role:
            messages[-1]["content"] += blocks
        elif blocks:
            messages.append({"role": turn.role, "content": blocks})
    if not messages or (messages[-1]["role"] == "assistant" and turns[-1].role == "user"):
        # Leaving out an empty last turn would have the model continue its previous answer.
        raise invalid_request("Bedrock needs a last user message that is not empty.", "messages")
    if messages[-1]["role"] == "assistant" and "text" in (last := messages[-1]["content"][-1]):
        last["text"] = last["text"].rstrip()  # A prefill may not end in white space.
    return messages


def _sampling(chat: Chat) -> Json:
    return without_none(
        temperature=None if chat.temperature is None else min(chat.temperature, 1),
        # Many clients always send the neutral 1, and some models refuse it beside a temperature.
        topP=None if chat.top_p == 1 else chat.top_p,
    )


def _tool_config(chat: Chat, *, caches: bool) -> Json | None:
    choice = chat.tool_choice or ToolChoice("auto")
    if not chat.tools or choice.mode == "none":  # Converse has no "none", so no tool is offered.
        return None
    tools = []
    for tool in chat.tools:
        tools.append({"toolSpec": _tool_spec(tool)})
        if tool.cache and caches:
            tools.append(cache_point(tool.cache))
    if choice.mode == "auto":  # It is the default, and some models refuse any `toolChoice`.
        return {"tools": tools}
    return {"tools": tools, "toolChoice": {"tool": {"name": choice.name}} if choice.name else {"any": {}}}


def _tool_spec(tool: Tool) -> Json:
    return without_none(
        name=tool.name,
        description=tool.description or None,
        inputSchema={"json": {"type": "object", **(tool.parameters or {"properties": {}})}},
        strict=tool.strict or None,
    )


def _output_config(chat: Chat, is_claude: bool) -> Json:
    thinking = chat.thinking
    effort = claude_effort(thinking.effort) if is_claude and thinking and thinking.enabled else None
    return without_none(textFormat=chat.output and _text_format(chat.output), effort=effort)


def _text_format(output: JsonOutput) -> Json:
    if output.schema is None:
        message = "Bedrock has no JSON mode without a schema: use a response_format of type json_schema."
        raise unsupported(message, "response_format")
    definition = without_none(schema=msgspec.json.encode(output.schema).decode(), name=output.name)
    return {"type": "json_schema", "structure": {"jsonSchema": definition}}
