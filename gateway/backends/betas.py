"""Anthropic's beta flags on the clouds, which refuse a whole request over one that they do not know.

Claude Code sends the flags of Anthropic's own API. All are passed on until the cloud refuses one. That flag
is then withheld, and so is any field that the cloud refuses without it. Flags in a backend's `headers` are
always sent.
"""

import re
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

from cachetools import TTLCache

from gateway.backends.base import Headers
from gateway.backends.repairer import FORGET_AFTER, MAX_MODELS, MAX_RESENDS, Repairer
from gateway.core.batch import map_bounded
from gateway.core.errors import GatewayError
from gateway.protocols.payload import Payload
from gateway.protocols.refusals import refused_paths
from gateway.protocols.repairs import changing, without
from gateway.protocols.request import Api, Request
from gateway.protocols.values import without_key
from gateway.wire.http import HttpResponse
from gateway.wire.json_object import JsonObject

MAX_FLAGS = 32
MAX_PROBES = 64
"""Per minute. Probes need a limit of their own, because they count against no client's."""

Send: TypeAlias = Callable[[Payload, list[str]], Awaitable[HttpResponse]]
"""Sends a payload with the given flags."""
_Path: TypeAlias = list[str]

_REFUSAL = re.compile(r"beta flag|anthropic.beta", re.IGNORECASE)
_FLAG = re.compile(r"[\w.-]{1,100}", re.ASCII)
_CHANGE_THE_ANSWER = frozenset(
    {"system", "messages", "tools", "tool_choice", "strict", "thinking", "effort"}
    | {"temperature", "top_p", "top_k", "stop", "stop_sequences"}
    | {"output_config", "output_format", "response_format", "format"}
    | {"mcp_servers", "container", "inference_geo", "cache_salt"}
)
"""Fields that are never withheld."""
_PROBE = {"max_tokens": 1, "messages": [{"role": "user", "content": "Hi"}]}


class BetaFlags:
    def __init__(self, configured: str, generate: Send, repairer: Repairer) -> None:
        self._configured = _split(configured)
        self._generate = generate
        self._repairer = repairer
        self._is_accepted: TTLCache[tuple[str, str], bool] = TTLCache(MAX_FLAGS * MAX_FLAGS, FORGET_AFTER)
        self._refused_fields: TTLCache[tuple[str, ...], list[_Path]] = TTLCache(MAX_MODELS, FORGET_AFTER)
        """By the model and all the flags asked for, since with another flag a field may be accepted."""
        self._recent_probes: TTLCache[object, None] = TTLCache(MAX_PROBES, 60)

    async def send(self, send: Send, payload: Payload, headers: Headers) -> HttpResponse:
        asked = list(dict.fromkeys(_split(headers.get("anthropic-beta", ""))))[:MAX_FLAGS]
        key = (payload.model, *asked)
        paths = list(self._refused_fields.get(key, ()))
        while True:
            flags = [flag for flag in asked if self._is_accepted.get((payload.model, flag), True)]
            body = payload.body
            for each in paths:
                body = _without_path(body, each)
            try:
                response = await send(payload.with_body(body), list(dict.fromkeys(flags + self._configured)))
            except GatewayError as error:
                if error.status != 400 or not asked:
                    raise
                path = _droppable_path(error, body) if len(paths) < MAX_RESENDS else None
                if path and flags != asked:
                    paths.append(path)
                    continue
                may_be_about_flag = path or _REFUSAL.search(error.message)
                if not (may_be_about_flag and await self._find_refused(error, payload, flags)):
                    raise
            else:
                if len(paths) > len(self._refused_fields.get(key, ())):
                    self._refused_fields[key] = paths
                if flags != asked:
                    self._repairer.count("beta_flag")
                if body is not payload.body:
                    self._repairer.count("beta_field")
                return response

    async def _find_refused(self, error: GatewayError, payload: Payload, flags: list[str]) -> bool:
        """Vertex AI names the flags. Bedrock does not, so each is tried in a request for one token."""
        named = _FLAG.findall(error.message) if _REFUSAL.search(error.message) else []
        verdicts = {flag: False for flag in flags if flag in named}
        if not verdicts:
            unknown = [flag for flag in flags if (payload.model, flag) not in self._is_accepted]
            unknown = unknown[: MAX_PROBES - len(self._recent_probes)]
            self._recent_probes.update((object(), None) for _ in unknown)
            body = JsonObject(_PROBE)
            probe = Payload(Request(Api.MESSAGES, body), payload.codec, payload.model, body)
            results = await map_bounded(lambda flag: self._accepts(probe, flag), unknown)
            verdicts = dict(zip(unknown, results, strict=True))
        self._is_accepted.update(((payload.model, flag), verdict) for flag, verdict in verdicts.items())
        return not all(self._is_accepted.get((payload.model, flag), True) for flag in flags)

    async def _accepts(self, probe: Payload, flag: str) -> bool:
        try:
            await (await self._generate(probe, [flag])).read()
        except GatewayError as error:
            if error.status != 400:
                raise
            return not _REFUSAL.search(error.message)
        return True


def _droppable_path(error: GatewayError, body: JsonObject) -> _Path | None:
    paths = refused_paths(error) if "Extra inputs" in error.message else []
    usable = (path for path in paths if path and path[-1] not in _CHANGE_THE_ANSWER)
    return next((path for path in usable if _without_path(body, path) is not body), None)


def _without_path(body: JsonObject, path: _Path) -> JsonObject:
    if len(path) == 1:
        return without(body, path[0])
    return changing(path[0], lambda value: _without(value, path[1:]))(body)


def _without(value: Any, path: _Path) -> Any:
    """An index stands for every item. A step that names no field is the object's type, as in `custom`."""
    step, *rest = path
    if isinstance(value, list):
        return [_without(item, rest) for item in value] if step.isdigit() and rest else value
    if not isinstance(value, dict):
        return value
    if not rest:
        return without_key(value, step)
    if isinstance(value.get(step), dict | list):
        return value | {step: _without(value[step], rest)}
    return _without(value, rest) if value.get("type", step) == step else value


def without_anthropic_headers(headers: Headers) -> dict[str, str]:
    return {name: value for name, value in headers.items() if not name.startswith("anthropic-")}


def _split(header: str) -> list[str]:
    return [flag for flag in header.replace(",", " ").split() if _FLAG.fullmatch(flag)]
