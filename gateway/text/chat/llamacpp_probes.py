"""What llama.cpp concludes about a template, which it does by running it on small conversations."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gateway.core.errors import GatewayError
from gateway.text.chat.request import Json
from gateway.text.chat.template import ChatTemplate

_MARK = "Zq7mark"
_USER = {"role": "user", "content": "Hello"}


@dataclass(frozen=True, slots=True)
class Abilities:
    strings: bool
    """It takes a message's content as a string."""
    parts: bool
    """It treats content as a list, even when given a string."""
    system_role: bool
    object_arguments: bool
    reasoning: bool
    reads_date: bool


class _WatchedText(str):
    """A string that notes being used as a list. llama.cpp's Jinja cannot loop over one."""

    used_as_list = False

    def __iter__(self) -> Iterator[str]:
        self.used_as_list = True
        raise TypeError("a string is not a list")

    def __getitem__(self, index: Any) -> str:
        self.used_as_list |= isinstance(index, int)
        return super().__getitem__(index)


def probe(template: ChatTemplate) -> Abilities:
    text = _WatchedText("Hello")
    takes_strings = _try(template, [{"role": "user", "content": text}]) is not None
    system = _try(template, [{"role": "system", "content": _MARK}, _USER])
    return Abilities(
        strings=takes_strings,
        parts=text.used_as_list,
        system_role=system is None or _MARK in system or text.used_as_list,
        object_arguments=_prints_object_arguments(template),
        reasoning=_prints_reasoning(template),
        reads_date="date" in template.source,
    )


def _prints_object_arguments(template: ChatTemplate) -> bool:
    function = {"name": "tool1", "arguments": {"arg": _MARK}}
    call = {"id": "call00001", "type": "function", "function": function}
    messages: list[Json] = [
        _USER,
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "name": "tool1", "content": "Done", "tool_call_id": "call00001"},
        {"role": "assistant", "content": "It is done."},
        _USER,
    ]
    schema = {
        "type": "object",
        "properties": {"arg": {"type": "string", "description": "A"}},
        "required": ["arg"],
    }
    tool = {"type": "function", "function": {"name": "tool1", "description": "A tool", "parameters": schema}}
    return _MARK in (_try(template, messages, tools=[tool]) or "")


def _prints_reasoning(template: ChatTemplate) -> bool:
    answer = {"role": "assistant", "content": "Hi", "reasoning_content": _MARK}
    return _MARK in (_try(template, [_USER, answer], add_generation_prompt=False, enable_thinking=True) or "")


def _try(template: ChatTemplate, messages: list[Json], **variables: Any) -> str | None:
    defaults = {"bos_token": "", "eos_token": "", "add_generation_prompt": True}
    try:
        return template.render({**defaults, **variables, "messages": messages})
    except GatewayError:
        return None
