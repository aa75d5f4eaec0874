"""Reads what a backend's refusal says that it wants, in the wordings of many vendors."""

import re

from gateway.core.chat import EFFORTS
from gateway.core.errors import GatewayError
from gateway.core.wordings import any_of

_PATH = r"[\w.\[\]-]{1,200}"
_QUOTED = rf"\\?[\"'`]({_PATH})\\?[\"'`]"
_LOCATION = r"""['"]loc['"]: ?[\[(]([^\])]{1,200})[\])]"""
_UNKNOWN = r"[Uu]n(?:known|supported|recognized|expected)"
_LISTS_FIELDS = re.compile(rf"arguments? supplied: ({_PATH}(?:, {_PATH})*)")  # OpenAI
_OF_FIELD = (
    _LISTS_FIELDS,
    re.compile(rf"{_UNKNOWN} (?:parameter|field|name|key|keyword argument|property):? {_QUOTED}"),
    re.compile(rf"(?:{_UNKNOWN} (?:parameter|field)|Argument not supported(?: on this model)?): ({_PATH})"),
    re.compile(
        rf"{_QUOTED} (?:is (?:unsupported|not (?:supported|allowed|permitted))|was unexpected)"
    ),  # Groq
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
_CONDITION = any_of(r"\b(when|while|together|unless|tools)\b")

_OF_MAXIMUM = any_of(r"max(imum)?[ _]?((output|completion|new)[ _]?)?tokens|output tokens")
_OF_MORE_THAN_MAXIMUM = any_of(r"budget|(?<!Malformed )input(?! should)|prompt|messages|afford|per minute")
_NUMBER = re.compile(r"(?<![\w.-])(\d{1,3}(?:,\d{3})+|\d{3,9})(?![\w-])( \(exclusive\))?")
_LEAST_CAP = 256


def refused_paths(error: GatewayError) -> list[list[str]]:
    """The fields that the backend says it does not know, each as its path.

    Only the wording that comes first is read. A later one may be the request's own text, quoted.
    """
    found = [
        (match.start(), index)
        for index, each in enumerate(_OF_FIELD)
        if (match := each.search(error.message))
    ]
    if not found:
        return [re.findall(r"\w+", error.param)] if error.param and error.code in _CODES_OF_FIELD else []
    wording = _OF_FIELD[min(found)[1]]
    texts = wording.findall(error.message)
    if wording is _LISTS_FIELDS:
        texts = texts[0].split(", ")
    return [path for text in texts if (path := re.findall(r"\w+", text))]


def refused_fields(error: GatewayError) -> list[str]:
    """Their own names, in snake case. xAI writes them in camel case."""
    names = (re.sub(r"(?<=[a-z])(?=[A-Z])", "_", path[-1]).lower() for path in refused_paths(error) if path)
    return list(dict.fromkeys(names))


def nearest_effort(error: GatewayError, refused: object) -> tuple[str | None, bool] | None:
    """The level to try instead, and whether the refusal holds for every request. None if it is about
    something else, or `refused` is no level. Of two levels that are equally near, the higher is taken."""
    is_about_effort = _OF_EFFORT.search(error.message) or "effort" in (error.param or "")
    if refused not in EFFORTS or not is_about_effort:
        return None
    place = EFFORTS.index(refused)
    listed = [EFFORTS.index(level) for level in _LEVEL.findall(error.message) if level != refused]
    nearest = min(listed, key=lambda other: (abs(other - place), -other), default=None)
    return None if nearest is None else EFFORTS[nearest], not _CONDITION.search(error.message)


def output_cap(error: GatewayError, refused: int) -> int | None:
    """The most tokens that the model generates, if the refusal names a number that holds for any prompt."""
    message = error.message
    if error.is_overflow or not _OF_MAXIMUM.search(f"{message} {error.param}"):
        return None
    if _OF_MORE_THAN_MAXIMUM.search(message):
        return None
    numbers = (
        int(digits.replace(",", "")) - bool(is_exclusive) for digits, is_exclusive in _NUMBER.findall(message)
    )
    return max((number for number in numbers if _LEAST_CAP <= number < refused), default=None)
