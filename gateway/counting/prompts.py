"""What there is to count in a request, in the two forms that sources take."""

from collections.abc import Callable

from gateway.core.offload import offload_if_large
from gateway.core.tokens import ChatQuery, Query
from gateway.protocols.openai.queries import chat_query
from gateway.protocols.openai.translator import OpenAIChatTranslator
from gateway.protocols.payload import Payload
from gateway.protocols.request import Api, Request

Prompt = Query | list[int]
"""Completions and embeddings may be given as ids, which need no tokenizer."""

_AS_OPENAI_CHAT = OpenAIChatTranslator()


class Prompts:
    """A tokenizer takes queries, and a provider's count API takes a payload. Either form can be costly or
    impossible to make, so each is made when a source first needs it."""

    def __init__(
        self, size: int, queries: Callable[[], list[Prompt]], payload: Callable[[], Payload | None]
    ) -> None:
        self.size = size
        self._make_queries, self._make_payload = queries, payload
        self._queries: list[Prompt] | None = None

    async def queries(self) -> list[Prompt]:
        if self._queries is None:
            self._queries = await offload_if_large(self.size, self._make_queries)
        return self._queries

    async def payload(self) -> Payload | None:
        return await offload_if_large(self.size, self._make_payload)


def conversation(request: Request, payload: Payload | None) -> ChatQuery:
    """A chat in the form that chat templates take. If the backend takes that form, it is the payload."""
    if payload is not None and payload.codec.api is Api.CHAT:
        body = payload.body
    else:
        body = request.body if request.api is Api.CHAT else _AS_OPENAI_CHAT.encode(request, "")
    query = chat_query(body)
    query.size = request.body.size
    query.is_stand_in = payload is not None and payload.codec.api is Api.RESPONSES
    return query
