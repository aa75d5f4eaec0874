"""Repairs the requests that one backend refuses, and remembers for each model what worked."""

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

from cachetools import TTLCache
from msgspec.structs import replace

from gateway.core.errors import GatewayError
from gateway.core.offload import offload_if_large
from gateway.protocols.codec import BackendCodec
from gateway.protocols.payload import Payload
from gateway.protocols.repairs import Repair, Rule
from gateway.protocols.request import Api
from gateway.tokenization.source import Headers
from gateway.wire.http import HttpResponse

T = TypeVar("T")

MAX_RESENDS = 8
MAX_MODELS = 256
MAX_LEARNED = 32
"""For one model and codec."""
FORGET_AFTER = 3600.0
"""Seconds. A model can be replaced under the same name by one that needs no repair."""

_STATUSES = frozenset({400, 403, 404, 405, 422, 500, 501})
"""The statuses of a refusal. An engine may answer 500 when its template refuses a chat."""

_Learned: TypeAlias = dict[object, Repair]


class _Resend(NamedTuple):
    refused: Payload
    message: str
    repairs: Sequence[Repair]


class Repairer:
    def __init__(self) -> None:
        self.quirks: Sequence[Repair] = ()
        """What the vendor is known to need in every chat completion request."""
        self.rules: Sequence[Rule] = ()
        """The backend's own rules, which are tried before the codec's."""
        self.count: Callable[[str], None] = lambda name: None
        """Called with the name of each repair that a served request needed."""
        self.has_learned = False
        self._learned: TTLCache[tuple[BackendCodec, str], _Learned] = TTLCache(MAX_MODELS, FORGET_AFTER)

    def prepare(self, payload: Payload) -> Payload:
        """Apply what is known already, so that the request is counted as it is sent, and sent only once."""
        codecs: list[BackendCodec] = []
        while (self.has_learned or self.quirks) and (codec := payload.codec) not in codecs:
            codecs.append(codec)
            for quirk in self.quirks if codec.api is Api.CHAT else ():
                payload = quirk.apply(payload)
            for repair in list(self._learned.get((codec, payload.model), {}).values()):
                if payload.codec is codec:
                    payload = _applied(repair, payload)
        return payload

    async def call(
        self, send: Callable[[Payload, Headers], Awaitable[T]], payload: Payload, headers: Headers
    ) -> tuple[Payload, T]:
        """Send the payload, again after each refusal that can be repaired. Returns what was accepted."""
        resends: list[_Resend] = []
        tried: set[object] = set()
        while True:
            try:
                result = await send(payload, headers)
            except GatewayError as error:
                if resends and resends[-1].message == error.message:
                    # The repair did not help. Quoted text of the request can suggest a wrong one.
                    payload = resends.pop().refused
                size = payload.request.body.size
                found = await offload_if_large(size, self._repair, error, payload, tried)
                if found is None:
                    raise
                repairs, repaired = found
                if not await self._is_confirmed(repairs[0], send, headers):
                    raise
                resends.append(_Resend(payload, error.message, repairs))
                payload = repaired
            else:
                for resend in resends:
                    self._learn(resend)
                return payload, result

    async def _is_confirmed(
        self, repair: Repair, send: Callable[[Payload, Headers], Awaitable[object]], headers: Headers
    ) -> bool:
        """Whether the repair's probe, if it has one, is refused in the same way."""
        if repair.probe is None:
            return True
        try:
            if isinstance(answer := await send(repair.probe, headers), HttpResponse):
                answer.close()
        except GatewayError as error:
            return any(each.key == repair.key for rule in self.rules for each in rule(error, repair.probe))
        return False

    def _repair(
        self, error: GatewayError, refused: Payload, tried: set[object]
    ) -> tuple[list[Repair], Payload] | None:
        is_refusal = error.status in _STATUSES and not (error.is_overflow or error.is_unsupported)
        if not is_refusal or len(tried) >= MAX_RESENDS:
            return None
        for rule in (*self.rules, *refused.codec.repair_rules):
            payload, used = refused, list[Repair]()
            for repair in rule(error, refused):
                attempt = (repair.key, error.message)
                if attempt not in tried and (repaired := _applied(repair, payload)) is not payload:
                    payload = repaired
                    used.append(repair)
                    tried.add(attempt)
            if used:
                is_other_api = payload.codec.api is not refused.codec.api
                return used, self.prepare(payload) if is_other_api else payload
        return None

    def _learn(self, resend: _Resend) -> None:
        key = (resend.refused.codec, resend.refused.model)
        for repair in filter(lambda each: each.is_learned, resend.repairs):
            # A repair that was needed again moves to the end, because a later one may have undone it.
            others = [pair for pair in self._learned.get(key, {}).items() if pair[0] != repair.key]
            self._learned[key] = dict([*others, (repair.key, repair)][-MAX_LEARNED:])
            self.has_learned = True


def _applied(repair: Repair, payload: Payload) -> Payload:
    repaired = repair.apply(payload)
    return payload if repaired is payload else replace(repaired, repairs=(*payload.repairs, repair.name))
