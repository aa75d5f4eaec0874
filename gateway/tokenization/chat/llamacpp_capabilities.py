"""Finds a template's capabilities as llama.cpp does: by rendering small conversations with it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gateway.core.errors import GatewayError
from gateway.tokenization.chat.request import Json
from gateway.tokenization.chat.template import ChatTemplate

_MARK = "Zq7mark"
_USER = {"role": "user", "content": "Hello"}
_FUNCTION = {"name": "find", "arguments": {"word": _MARK}}
_CALL = {"id": "call00001", "type": "function", "function": _FUNCTION}
_SCHEMA = {"type": "object", "properties": {"word": {"type": "string", "description": "A word"}}}
_TOOL = {"type": "function", "function": {"name": "find", "description": "Finds", "parameters": _SCHEMA}}


@dataclass(frozen=True, slots=True)
class Capabilities:
    strings: bool
    """It takes a message's content as a string."""
    parts: bool
    """It treats content as a list, even when given a string."""
    content_is_uncertain: bool
    """The template fails on a null tool. llama.cpp's probe has one, so its result may differ from ours."""
    system_role: bool
    object_arguments: bool
    reasoning: bool
    """The model reasons, so the server turns `enable_thinking` on."""
    own_reasoning_field: bool
    """It reads past reasoning from `thinking`, and not from `reasoning_content`."""
    reads_date: bool


class _WatchedText(str):
    """A string that records whether it was used as a list. llama.cpp's Jinja cannot loop over one."""

    used_as_list = False

    def __iter__(self) -> Iterator[str]:
        self.used_as_list = True
        raise TypeError("a string is not a list")

    def __getitem__(self, index: Any) -> str:
        self.used_as_list |= isinstance(index, int)
        return super().__getitem__(index)


class _WatchedMessage(dict[str, Any]):
    content_read = False

    def __getitem__(self, key: str) -> Any:
        self.content_read |= key == "content"
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None, /) -> Any:
        return self[key] if key in self else default  # noqa: SIM401


def probe(template: ChatTemplate) -> Capabilities:
    text = _WatchedText("Hello")
    takes_strings = _try(template, [{"role": "user", "content": text}]) is not None
    system = _WatchedMessage(role="system", content="Be brief.")
    _try(template, [system, _USER], tools=[])
    prints_reasoning = _prints(template, reasoning_content=_MARK)
    prints_thinking = _prints(template, thinking=_MARK)
    return Capabilities(
        strings=takes_strings,
        parts=text.used_as_list,
        content_is_uncertain=takes_strings and _try(template, [_USER], tools=[None]) is None,
        system_role=system.content_read,
        object_arguments=_prints_object_arguments(template),
        reasoning=prints_reasoning or prints_thinking or _handles_thinking(template),
        own_reasoning_field=prints_thinking and not prints_reasoning,
        reads_date="date" in template.source,
    )


def _prints_object_arguments(template: ChatTemplate) -> bool:
    messages: list[Json] = [
        _USER,
        {"role": "assistant", "content": "", "tool_calls": [_CALL]},
        {"role": "tool", "name": "find", "content": "Found", "tool_call_id": _CALL["id"]},
        {"role": "assistant", "content": "It is there."},
        _USER,
    ]
    return _MARK in (_try(template, messages, tools=[_TOOL]) or "")


def _prints(template: ChatTemplate, **fields: str) -> bool:
    """Whether the mark in these fields of a final answer reaches the prompt."""
    answer = {"role": "assistant", "content": "Hi", **fields}
    return _MARK in (_try(template, [_USER, answer], add_generation_prompt=False, enable_thinking=True) or "")


def _handles_thinking(template: ChatTemplate) -> bool:
    """Whether it cuts reasoning out of an answer, or adds something when thinking is on."""
    if _prints(template, content=_MARK) and not _prints(template, content=f"<think>{_MARK}</think>Hi"):
        return True
    on, off = (_try(template, [_USER], enable_thinking=flag) or "" for flag in (True, False))
    return not off.startswith(on)


def _try(template: ChatTemplate, messages: list[Json], **variables: Any) -> str | None:
    defaults = {"bos_token": "", "eos_token": "", "add_generation_prompt": True}
    try:
        return template.render({**defaults, **variables, "messages": messages})
    except GatewayError:
        return None
