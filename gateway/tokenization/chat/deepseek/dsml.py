"""What DeepSeek's formats share: their special tokens, and DSML, the markup of tool calls."""

import json
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

from gateway.tokenization.chat.request import Json

BOS, EOS = "<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>"
SYSTEM, USER, ASSISTANT = "<｜System｜>", "<｜User｜>", "<｜Assistant｜>"
THINK, END_THINK = "<think>", "</think>"


class Dsml(NamedTuple):
    instructions: str
    """The file that introduces the tools."""
    prefix: str
    """Every tag's name begins with it."""
    calls: str
    """The rest of the name of the tag around a message's calls."""

    def tools(self, functions: list[Json]) -> str:
        """It is appended to a message's text."""
        if not functions:
            return ""
        schemas = "\n".join(map(to_json, functions))
        text = fixed_text(self.instructions)
        return "\n\n" + text.format(schemas=schemas, prefix=self.prefix, calls=self.prefix + self.calls)

    def tool_calls(self, functions: list[Json]) -> str:
        """Each function's `arguments` are an object. It is appended to a message's text."""
        if not functions:
            return ""
        return "\n\n" + self._element(self.calls, "", "\n" + "\n".join(map(self._call, functions)) + "\n")

    def _call(self, function: Json) -> str:
        parameters = "\n".join(self._parameter(*pair) for pair in (function["arguments"] or {}).items())
        return self._element("invoke", f' name="{function["name"]}"', f"\n{parameters}\n")

    def _parameter(self, name: str, value: Any) -> str:
        is_text = isinstance(value, str)
        attributes = f' name="{name}" string="{to_json(is_text)}"'
        return self._element("parameter", attributes, value if is_text else to_json(value))

    def _element(self, name: str, attributes: str, content: str) -> str:
        return f"<{self.prefix}{name}{attributes}>{content}</{self.prefix}{name}>"


@cache
def fixed_text(name: str) -> str:
    return files(__package__).joinpath(f"{name}.txt").read_text(encoding="utf-8")


def functions_of(entries: list[Json] | None) -> list[Json]:
    """The `function` of each tool, or of each tool call."""
    return [entry["function"] for entry in entries or ()]


def to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
