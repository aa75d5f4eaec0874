"""Embedding on a provider that takes fewer texts in a call than a client may send."""

from gateway.backends.base import Headers
from gateway.backends.client import ApiClient
from gateway.core.batch import map_bounded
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
    received = 0

    async def embed(first: int) -> None:
        nonlocal received
        response = await client.send("POST", path, batches.body(first), headers)
        answer = await response.read()
        received += len(answer)
        if received > _MAX_ANSWERS:
            raise bad_backend_response(f"its embeddings are larger than {_MAX_ANSWERS} bytes")
        batches.add(first, answer, response.headers)

    try:
        await map_bounded(embed, batches.starts(), CALLS_AT_ONCE)
    except MALFORMED as error:
        raise malformed_answer(error) from None
    return HttpResponse.of(batches.answer())
