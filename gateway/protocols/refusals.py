"""Reads which field, effort or token maximum a backend refused, from the wordings of many vendors."""

import re
from collections.abc import Set
from typing import Any

import msgspec

from gateway.core.chat import EFFORTS
from gateway.core.errors import GatewayError
from gateway.core.wordings import any_of

_MAX_READ = 2000
"""Characters of a message. The rest can only be a quotation of the request."""
_PATH = r"[\w.\[\]-]{1,200}"
_QUOTED = rf"\\?[\"'`]({_PATH})\\?[\"'`]"
_LOCATION = r"""['"]loc['"]: ?[\[(]([^\])]{1,200})[\])]"""
_UNKNOWN = r"[Uu]n(?:known|supported|recognized|expected)"
_LISTS_FIELDS = re.compile(rf"arguments? supplied: ({_PATH}(?:, {_PATH})*)")  # OpenAI
_OF_FIELD = (
    _LISTS_FIELDS,
    re.compile(rf"{_UNKNOWN} (?:parameter|field|name|key|keyword argument|property):? {_QUOTED}"),
    re.compile(rf"(?:{_UNKNOWN} (?:parameter|field)|Argument not supported(?: on this model)?): ({_PATH})"),
    # Groq
    re.compile(rf"{_QUOTED} (?:is (?:unsupported|not (?:supported|allowed|permitted))|was unexpected)"),
    re.compile(rf"extra_forbidden['\"], ?{_LOCATION}"),  # Mistral, and other servers built on pydantic
    re.compile(rf"{_LOCATION}, ?['\"]msg['\"]: ?['\"][Ee]xtra (?:inputs|fields)"),
    re.compile(rf"Extra inputs are not permitted, field: {_QUOTED}"),  # Fireworks
    re.compile(
        rf"(?<![\w.])({_PATH}): (?:Extra inputs are not permitted|\w+ is not supported with this model)"
    ),
    re.compile(r"does(?: not|n't) support (?:parameter|the) '?(\w{1,200})"),  # xAI and Bedrock
)
_CODES_OF_FIELD = ("unsupported_parameter", "unknown_parameter")

_REFUSED = (
    r"(not (be )?(support|allow|permit|enabled)|n't support|un(supported|expected|known|recognized)|invalid)"
)
_OF_EFFORT = any_of(
    rf"{_REFUSED}.{{0,60}}effort",
    rf"effort.{{0,80}}({_REFUSED}|must be|should be|one of|supported (values|levels))",
)
_LEVEL = re.compile(rf"\b({'|'.join(EFFORTS)})\b")
_CONDITION = any_of(r"\b(when|while|together|unless|if|tools|stream(ing)?)\b")
_NO_CONDITIONS = {"model", "messages", "input", "thinking", "reasoning", "reasoning_effort", "output_config"}
_NO_CONDITIONS |= {"max_tokens", "max_completion_tokens", "max_output_tokens"}
"""Fields that a refusal may name although it holds for every request."""

_OF_MAXIMUM = any_of(r"max(imum)?[ _]?((output|completion|new)[ _]?)?tokens|output tokens")
_DEPENDS_ON_PROMPT = any_of(r"budget|(?<!Malformed )input(?! should)|prompt|messages|afford|per minute")
_NUMBER = re.compile(r"(?<![\w.-])(\d{1,3}(?:,\d{3})+|\d{3,9})(?![\w-])( \(exclusive\))?")
_MIN_CAP = 256


def refused_paths(error: GatewayError) -> list[list[str]]:
    """The fields that the backend says it does not know, each as its path.

    Only the wording that comes first is read. A later one may be the request's own text, quoted.
    """
    message = _without_quoted_input(error.message)[:_MAX_READ]
    starts = {wording: match.start() for wording in _OF_FIELD if (match := wording.search(message))}
    if not starts:
        return [re.findall(r"\w+", error.param)] if error.param and error.code in _CODES_OF_FIELD else []
    wording = min(starts, key=lambda wording: starts[wording])
    texts = wording.findall(message)
    if wording is _LISTS_FIELDS:
        texts = texts[0].split(", ")
    elif "'input':" in message:  # Python's own notation, where a quotation cannot be told from the rest.
        texts = texts[:1]
    return [path for text in texts if (path := re.findall(r"\w+", text))]


def refused_fields(error: GatewayError) -> list[str]:
    """The last name of each refused path, in snake case. xAI writes the names in camel case."""
    names = (re.sub(r"(?<=[a-z])(?=[A-Z])", "_", path[-1]).lower() for path in refused_paths(error) if path)
    return list(dict.fromkeys(names))


def is_general(error: GatewayError, fields: Set[str]) -> bool:
    """A refusal holds for every request if it states no condition, and names no other of the `fields`."""
    message = error.message[:_MAX_READ]
    words = re.findall(r"\w+", message)
    return not _CONDITION.search(message) and (fields - _NO_CONDITIONS).isdisjoint(words)


def nearest_efforts(error: GatewayError, refused: object) -> list[str] | None:
    """The levels that a refusal lists, the nearest first. None if it is not about effort."""
    message = error.message[:_MAX_READ]
    is_about_effort = _OF_EFFORT.search(message) or "effort" in (error.param or "")
    if refused not in EFFORTS or not is_about_effort:
        return None
    place = EFFORTS.index(refused)
    listed = [EFFORTS.index(level) for level in _LEVEL.findall(message) if level != refused]
    return [EFFORTS[each] for each in sorted(listed, key=lambda other: (abs(other - place), -other))]


def output_cap(error: GatewayError, refused: int) -> int | None:
    """The most tokens that the model generates, if the refusal names a number that holds for any prompt."""
    message = error.message[:_MAX_READ]
    if error.is_overflow or not _OF_MAXIMUM.search(f"{message} {error.param}"):
        return None
    if _DEPENDS_ON_PROMPT.search(message):
        return None
    found = _NUMBER.findall(message)
    numbers = [int(digits.replace(",", "")) - bool(is_exclusive) for digits, is_exclusive in found]
    return max((number for number in numbers if _MIN_CAP <= number < refused), default=None)


def _without_quoted_input(message: str) -> str:
    """Servers built on pydantic answer in JSON, and quote each refused value as `input`."""

    def cleaned(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: cleaned(each) for name, each in value.items() if name != "input"}
        return list(map(cleaned, value)) if isinstance(value, list) else value

    try:
        return msgspec.json.encode(cleaned(msgspec.json.decode(message))).decode()
    except (ValueError, RecursionError):
        return message
