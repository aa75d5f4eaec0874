"""The guardrails of one request, run in their order."""

from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from gateway.auth.keys import Key
from gateway.config.schema.guardrails import Side
from gateway.core.offload import offload_if_large
from gateway.guardrails.service import Guardrail, Question, unavailable
from gateway.guardrails.subjects import JsonAnswer, RequestBody, StreamedAnswer, Subject, TextAnswer
from gateway.limits.buffers import BufferQuota
from gateway.protocols.errors import MALFORMED, malformed_answer
from gateway.wire.json_object import JsonObject

T = TypeVar("T")

_DECODED_SIZE = 14
"""How many times its size a stream of small events takes while it is rewritten. Other answers take less."""


class Checks:
    def __init__(
        self,
        names: Iterable[str],
        known: Mapping[str, Guardrail],
        model: str,
        request_id: str,
        caller: dict[str, str],
        quota: BufferQuota,
    ) -> None:
        self.names = list(names)
        # A team of the database can outlive a guardrail of the file.
        if missing := [name for name in self.names if name not in known]:
            raise unavailable(missing[0], "it is no longer in the configuration")
        self._guardrails = [known[name] for name in self.names]
        self.sides = {side for each in self._guardrails for side in each.settings.check}
        self._about = (model, request_id, caller)
        self._quota = quota

    async def request(self, body: JsonObject) -> JsonObject:
        return await self._check("request", RequestBody, body, body.size)

    async def answer(self, answer: bytes, content_type: str) -> bytes:
        subject: type[Subject[bytes]] = TextAnswer
        if content_type.startswith("text/event-stream"):
            subject = StreamedAnswer
        elif content_type.startswith("application/json"):
            subject = JsonAnswer
        self._quota.acquire(_DECODED_SIZE * len(answer))
        try:
            return await self._check("response", subject, answer, _DECODED_SIZE * len(answer))
        except MALFORMED as error:
            raise malformed_answer(error) from None

    async def _check(self, side: Side, read: Callable[[T], Subject[T]], original: T, size: int) -> T:
        """What no guardrail changes keeps its bytes."""
        if side not in self.sides:
            return original
        subject = await offload_if_large(size, read, original)
        texts = subject.texts
        for guardrail in self._guardrails:
            if texts and side in guardrail.settings.check:
                texts = await guardrail.check(Question(side, texts, *self._about), self._quota.acquire)
        if texts == subject.texts:
            return original
        return await offload_if_large(size, subject.rewritten, dict(zip(subject.texts, texts, strict=True)))


def describe_caller(key: Key | None, end_user: str | None) -> dict[str, str]:
    """In the API's own field names. It holds no secret, and no hash of one."""
    team = key.team.name if key and key.team else None
    fields = {
        "user_api_key_alias": key.name if key else None,
        "user_api_key_user_id": key.user if key else None,
        "user_api_key_team_id": team,
        "user_api_key_team_alias": team,
        "user_api_key_end_user_id": end_user,
    }
    return {name: value for name, value in fields.items() if value is not None}
