"""`gateway check`'s comparison of a target's tokenizer with its backend."""

from dataclasses import dataclass, field

from gateway.backends.base import Backend
from gateway.core.errors import GatewayError
from gateway.core.tokens import Tokenized
from gateway.counting.counter import TokenCounter
from gateway.counting.probes import describe_difference, probes
from gateway.counting.prompts import Prompts, conversation
from gateway.endpoints.generation import CHAT
from gateway.protocols.errors import MALFORMED, malformed_answer
from gateway.protocols.payload import Payload
from gateway.routing.catalog import Target
from gateway.wire.json_object import JsonObject


@dataclass
class Comparison:
    compared: int = 0
    differences: list[str] = field(default_factory=list)
    left_to_backend: list[str] = field(default_factory=list)
    """The probes that the backend counts, and the tokenizer does not count exactly."""


async def compare_probes(target: Target, name: str) -> Comparison:
    backend, found = target.pool.backend, Comparison()
    counter = TokenCounter(target.sources, backend, name, {})
    for label, probe in probes().items():
        try:
            request = CHAT.parse(JsonObject({**probe, "model": name, "max_completion_tokens": 1}))
            payload = backend.encode(request, name, target.settings.body)
            ours = await _exact_tokens(counter, payload)
            theirs = await _backend_tokens(counter, backend, payload, may_generate=ours is not None)
        except GatewayError as error:
            if error.status == 400:  # Not every model takes a system message, tools, reasoning or images.
                continue
            raise
        if theirs is None:
            continue
        if ours is None:
            found.left_to_backend.append(label)
            continue
        found.compared += 1
        if difference := await describe_difference(ours, theirs, counter.source, name):
            found.differences.append(f"for {label}, {difference}")
    return found


async def _exact_tokens(counter: TokenCounter, payload: Payload) -> Tokenized | None:
    try:
        result = await counter.source.tokenize(conversation(payload.request, payload), counter.model, {})
    except GatewayError as error:
        if error.status != 400:
            raise
        return None
    return None if result.origin == "estimate" else result


async def _backend_tokens(
    counter: TokenCounter, backend: Backend, payload: Payload, may_generate: bool
) -> Tokenized | None:
    try:
        prompts = Prompts(0, lambda: CHAT.prompts(payload), lambda: payload)
        return (await counter.ask_backend(prompts, "tokenize"))[0]
    except GatewayError as error:
        if not (error.is_unsupported and may_generate):
            raise
    # It cannot count, so generate one token and read the usage.
    try:
        payload, response = await backend.repairer.call(backend.generate, payload, {})
        usage = payload.codec.reply(payload, await response.read()).usage
    except MALFORMED as error:
        raise malformed_answer(error) from None
    return Tokenized(count=usage.input, origin="engine") if usage and usage.input is not None else None
