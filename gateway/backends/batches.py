"""Embedding on a provider that takes fewer texts in a call than a client may send."""

import asyncio

from gateway.backends.base import Headers
from gateway.backends.client import ApiClient
from gateway.core.errors import bad_backend_response
from gateway.protocols.embeddings import Batches, Embeddings
from gateway.protocols.errors import MALFORMED, malformed_answer
from gateway.protocols.payload import Payload
from gateway.wire.http import MAX_ANSWER, HttpResponse

CALLS_AT_ONCE = 4
_MAX_ANSWERS = 2 * MAX_ANSWER


async def embed_in_batches(
    client: ApiClient, path: str, payload: Payload, codec: Embeddings, headers: Headers
) -> HttpResponse:
    batches = Batches(payload, codec.embedder_of(payload.model))
    calls, received = batches.calls(), 0

    async def work() -> None:
        nonlocal received
        for first, body in calls:
            response = await client.send("POST", path, body, headers)
            answer = await response.read()
            received += len(answer)
            if received > _MAX_ANSWERS:
                raise bad_backend_response(f"its embeddings are larger than {_MAX_ANSWERS} bytes")
            batches.add(first, answer, response.headers)

    workers = [asyncio.create_task(work()) for _ in range(CALLS_AT_ONCE)]
    try:
        await asyncio.gather(*workers)
    except MALFORMED as error:
        raise malformed_answer(error) from None
    finally:
        for worker in workers:
            worker.cancel()
    return HttpResponse.of(batches.answer())
