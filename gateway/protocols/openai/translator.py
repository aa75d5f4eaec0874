"""Messages and Responses clients on a backend that speaks chat completions."""

from collections.abc import Sequence
from hashlib import sha256
from typing import Any

from gateway.core.chat import Answer, Chat, JsonOutput, Thinking, Tool, ToolChoice
from gateway.core.errors import unsupported
from gateway.protocols.format import Translator
from gateway.protocols.openai.translator_answer import ChunkReader, read_answer
from gateway.protocols.openai.translator_messages import write_messages
from gateway.protocols.request import Api
from gateway.protocols.stream import StreamReader
from gateway.protocols.turns import without_none

_MAX_USER = 64
_NEAREST_COMMON_EFFORT = {"minimal": "low", "xhigh": "high", "max": "high"}


class OpenAIChatTranslator(Translator):
    """With no arguments it suits self-hosted engines. `HOSTED` suits OpenAI's and Azure's own APIs.

    max_tokens_field: the name under which the backend reads the token maximum.
    reasoning_fields: the names under which it reads earlier turns' reasoning. vLLM has the first of the
        defaults, SGLang and llama.cpp the second.
    engine_extensions: it knows `top_k`, `continue_final_message` and `chat_template_kwargs`, which
        OpenAI refuses.
    """

    api = Api.CHAT

    def __init__(
        self,
        *,
        max_tokens_field: str = "max_tokens",
        reasoning_fields: Sequence[str] = ("reasoning", "reasoning_content"),
        engine_extensions: bool = True,
    ) -> None:
        # A target's `body` settings may add the other name.
        names = dict.fromkeys(("max_completion_tokens", max_tokens_field))
        self.max_tokens_paths = tuple((name,) for name in names)
        self._max_tokens_field = max_tokens_field
        self._reasoning_fields = reasoning_fields
        self._engine_extensions = engine_extensions

    def write_request(self, chat: Chat, model: str, stream: bool) -> dict[str, Any]:
        body: dict[str, Any] = {
            "model": model,
            "messages": write_messages(chat.messages, self._reasoning_fields),
            self._max_tokens_field: chat.max_tokens,
            "temperature": chat.temperature,
            "top_p": chat.top_p,
            "seed": chat.seed,
            "presence_penalty": chat.presence_penalty,
            "frequency_penalty": chat.frequency_penalty,
            "stop": chat.stop or None,
            "reasoning_effort": _effort(chat.thinking),
            "response_format": chat.output and _response_format(chat.output),
            "user": chat.user and _user(chat.user),
        }
        if chat.tools:
            body["tools"] = [_tool(tool) for tool in chat.tools]
            body["tool_choice"] = chat.tool_choice and _tool_choice(chat.tool_choice)
            body["parallel_tool_calls"] = chat.parallel_tool_calls
        if self._engine_extensions:
            body |= _extensions(chat)
        elif chat.prefill:
            raise unsupported("This model's backend cannot continue a final assistant message.", "messages")
        if stream:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        return without_none(**body)

    def read_answer(self, answer: dict[str, Any], model: str) -> Answer:
        return read_answer(answer, model)

    def stream_reader(self, model: str) -> StreamReader:
        return ChunkReader(model)


HOSTED = OpenAIChatTranslator(
    max_tokens_field="max_completion_tokens", reasoning_fields=(), engine_extensions=False
)


def _extensions(chat: Chat) -> dict[str, Any]:
    fields: dict[str, Any] = {"top_k": chat.top_k}
    if chat.thinking:
        fields["chat_template_kwargs"] = {"enable_thinking": chat.thinking.enabled}
    if chat.prefill:
        fields |= {"continue_final_message": True, "add_generation_prompt": False}
    return fields


def _effort(thinking: Thinking | None) -> str | None:
    """Only low, medium and high are known to every model that takes an effort."""
    if thinking is None or not thinking.enabled:
        return None
    if thinking.effort:
        return _NEAREST_COMMON_EFFORT.get(thinking.effort, thinking.effort)
    if thinking.budget_tokens is None:
        return None
    return "low" if thinking.budget_tokens < 4096 else "medium" if thinking.budget_tokens < 16384 else "high"


def _user(user: str) -> str:
    """Claude Code's ids are longer than OpenAI allows."""
    return user if len(user) <= _MAX_USER else sha256(user.encode()).hexdigest()


def _tool(tool: Tool) -> dict[str, Any]:
    function = without_none(
        name=tool.name,
        description=tool.description,
        parameters=tool.parameters or {"type": "object", "properties": {}},
        strict=tool.strict or None,
    )
    return {"type": "function", "function": function}


def _tool_choice(choice: ToolChoice) -> str | dict[str, Any]:
    return {"type": "function", "function": {"name": choice.name}} if choice.name else choice.mode


def _response_format(output: JsonOutput) -> dict[str, Any]:
    if output.schema is None:
        return {"type": "json_object"}
    spec = without_none(name=output.name or "response", schema=output.schema, strict=output.strict)
    return {"type": "json_schema", "json_schema": spec}
