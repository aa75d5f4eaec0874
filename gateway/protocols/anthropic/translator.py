"""Any client on a backend that speaks Anthropic's Messages API."""

from typing import Any

from gateway.core.chat import Answer, Chat, Thinking, Tool
from gateway.core.errors import unsupported
from gateway.protocols.anthropic.reader import MessagesReader, read_answer
from gateway.protocols.anthropic.thinking import budget_of, claude_effort, loop_lacks_thinking, with_budget
from gateway.protocols.anthropic.turns import Turn, write_turns
from gateway.protocols.format import Translator
from gateway.protocols.request import Api
from gateway.protocols.stream import StreamReader

DEFAULT_MAX_TOKENS = 8192
"""The API requires a maximum. Thinking gets its budget on top."""

_LONGEST_USER = 256


class AnthropicTranslator(Translator):
    api = Api.MESSAGES
    max_tokens_paths = (("max_tokens",),)

    def write_request(self, chat: Chat, model: str, stream: bool) -> dict[str, Any]:
        system, turns = write_turns(chat.messages)
        max_tokens = _default_max_tokens(chat.thinking) if chat.max_tokens is None else chat.max_tokens
        thinking = _thinking(chat, turns, max_tokens)
        optional = {
            "system": system,
            "tools": [_tool(tool) for tool in chat.tools],
            "tool_choice": _tool_choice(chat),
            "stop_sequences": chat.stop,
            "thinking": thinking,
            "output_config": _output_config(chat),
            "metadata": {"user_id": chat.user} if chat.user and len(chat.user) <= _LONGEST_USER else None,
            "stream": stream,
        }
        body = {"model": model, "max_tokens": max_tokens, "messages": turns}
        body |= {name: value for name, value in optional.items() if value}
        if thinking is None or thinking["type"] == "disabled":  # Thinking fixes how Claude samples.
            body |= _sampling(chat)
        return body

    def read_answer(self, answer: dict[str, Any], model: str) -> Answer:
        return read_answer(answer, model)

    def stream_reader(self, model: str) -> StreamReader:
        return MessagesReader(model)


def _default_max_tokens(thinking: Thinking | None) -> int:
    if thinking is None or not thinking.enabled:
        return DEFAULT_MAX_TOKENS
    return DEFAULT_MAX_TOKENS + max(thinking.budget_tokens or budget_of(claude_effort(thinking.effort)), 0)


def _thinking(chat: Chat, turns: list[Turn], max_tokens: int) -> dict[str, Any] | None:
    """Where Claude would refuse to think, an answer without thinking is better than an error."""
    if chat.thinking is None:
        return None
    if not chat.thinking.enabled:
        return {"type": "disabled"}
    forces_call = chat.tool_choice is not None and chat.tool_choice.mode == "required"
    if forces_call or turns[-1]["role"] == "assistant" or loop_lacks_thinking(turns):
        return None
    if (chat.thinking.budget_tokens or 0) > 0:
        return with_budget(chat.thinking.budget_tokens or 0, max_tokens)
    return {"type": "adaptive", "display": "summarized"}


def _sampling(chat: Chat) -> dict[str, Any]:
    values = {
        "temperature": None if chat.temperature is None else min(chat.temperature, 1),
        # Many clients always send the neutral 1, and most models refuse it beside a temperature.
        "top_p": None if chat.top_p == 1 else chat.top_p,
        "top_k": chat.top_k if chat.top_k and chat.top_k > 0 else None,
    }
    return {name: value for name, value in values.items() if value is not None}


def _tool(tool: Tool) -> dict[str, Any]:
    schema = tool.parameters or {"properties": {}}
    optional = {"description": tool.description, "strict": tool.strict, "cache_control": tool.cache}
    return {
        "name": tool.name,
        "input_schema": schema if "type" in schema else {"type": "object", **schema},
        **{name: value for name, value in optional.items() if value},
    }


def _tool_choice(chat: Chat) -> dict[str, Any] | None:
    choice, one_at_a_time = chat.tool_choice, chat.parallel_tool_calls is False
    mode = choice.mode if choice else "auto"
    if mode != "required" and not (chat.tools and (choice or one_at_a_time)):
        return None
    written: dict[str, Any] = {"type": "any" if mode == "required" else mode}
    if choice and choice.name:
        written = {"type": "tool", "name": choice.name}
    if one_at_a_time and mode != "none":
        written["disable_parallel_tool_use"] = True
    return written


def _output_config(chat: Chat) -> dict[str, Any]:
    config: dict[str, Any] = {}
    if chat.thinking and chat.thinking.enabled and (effort := claude_effort(chat.thinking.effort)):
        config["effort"] = effort
    if chat.output:
        if chat.output.schema is None:
            raise unsupported(
                "Claude has no JSON mode without a schema: use a response_format of type json_schema.",
                "response_format",
            )
        config["format"] = {"type": "json_schema", "schema": chat.output.schema}
    return config
