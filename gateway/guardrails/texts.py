"""Finds and replaces the texts in the JSON of any API.

Every string is taken for a text unless it looks like an id, a setting or a file's content. So a field that an
API or an engine adds is covered without being listed here.
"""

import re
from collections.abc import Callable, Set
from typing import Any

import msgspec

_TEXT_FIELDS = frozenset(
    {"content", "text", "input", "output", "prompt", "suffix", "system", "instructions", "query"}
    | {"documents", "queries", "command", "commands", "code", "stdout", "stderr", "diff"}
    | {"description", "title", "refusal", "thinking", "reasoning", "reasoning_content", "transcript", "delta"}
)
"""Their strings are texts even if they look like ids."""
_DATA_FIELDS = frozenset(
    {"arguments", "chat_template_kwargs", "variables", "env", "enum", "const", "default", "examples"}
)
"""The model reads or writes all that they hold, names and numbers too. So it is with a tool's `input`."""
_JSON_FIELDS = frozenset({"arguments", "partial_json"})
_URL_FIELDS = frozenset({"url", "image_url", "file_url", "audio_url", "video_url", "server_url", "file_data"})

_ID_OR_BASE64 = re.compile(r"(data:[a-z0-9/.+-]+;base64,)?[0-9_.:/+=-]*+[A-Za-z][A-Za-z0-9_.:/+=-]*+")
"""It has a letter, since digits alone may be a phone number."""
_JSON_LITERAL = re.compile(r'"(?:[^"\\]++|\\.)*+"|-?[0-9][0-9.eE+-]*+', re.DOTALL)


class TextMapper:
    """Makes a copy of a value in which each text has gone through `replace`."""

    def __init__(self, replace: Callable[[str], str], emptied: Set[str] = frozenset()) -> None:
        """The fields in `emptied` are not looked into, and the copy lacks their content."""
        self._replace = replace
        self._emptied = emptied

    def map(self, value: Any, field: str = "") -> Any:
        if field in self._emptied:
            return [] if type(value) is list else None
        if field in _JSON_FIELDS and type(value) is str:
            return self._in_json(value)
        if field in _DATA_FIELDS or (field == "input" and type(value) is dict):
            return self._in_data(value)
        if type(value) is dict:
            return {self.map(name): self.map(item, _role_of(name, value)) for name, item in value.items()}
        if type(value) is list:
            return [self.map(item, field if type(item) is str else "") for item in value]
        return self._replace(value) if type(value) is str and _is_text(value, field) else value

    def _in_data(self, value: Any) -> Any:
        if type(value) is dict:
            return {self._replace(name): self._in_data(item) for name, item in value.items()}
        if type(value) is list:
            return list(map(self._in_data, value))
        if type(value) not in (str, int, float):
            return value
        text = str(value)
        return value if (replaced := self._replace(text)) == text else replaced

    def _in_json(self, text: str) -> str:
        """One literal at a time, so that escapes hide nothing and a rewrite leaves valid JSON."""
        try:
            msgspec.json.decode(text)
        except msgspec.DecodeError:
            return self._replace(text)
        return _JSON_LITERAL.sub(self._in_literal, text)

    def _in_literal(self, literal: re.Match[str]) -> str:
        text = msgspec.json.decode(literal[0]) if literal[0].startswith('"') else literal[0]
        replaced = self._replace(text)
        return literal[0] if replaced == text else msgspec.json.encode(replaced).decode()


def _role_of(name: str, holder: dict[str, Any]) -> str:
    """The field that this one is treated as. Two names hold different things, by their object's type."""
    if name == "data" and holder.get("type") == "text":
        return "text"
    if name == "delta" and str(holder.get("type")).endswith("arguments.delta"):
        return "arguments"
    if name == "delta" and str(holder.get("type")).endswith("audio.delta"):
        return "data"
    return name


def _is_text(value: str, field: str) -> bool:
    if field in _URL_FIELDS and value.startswith(("data:", "http://", "https://", "gs://", "s3://")):
        return False
    return field in _TEXT_FIELDS or not _ID_OR_BASE64.fullmatch(value)
