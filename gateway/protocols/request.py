"""A client's request, and the client's half of a translation."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from enum import Enum, auto

from msgspec import Struct

from gateway.core.chat import Answer, Chat
from gateway.core.errors import GatewayError, unsupported
from gateway.core.events import Event
from gateway.protocols.values import Json
from gateway.wire.json_object import JsonObject


class Api(Enum):
    """What a client speaks."""

    CHAT = auto()
    COMPLETIONS = auto()
    EMBEDDINGS = auto()
    MESSAGES = auto()
    RESPONSES = auto()
    RERANK = auto()
    MODERATIONS = auto()
    SPEECH = auto()
    TRANSCRIPTIONS = auto()
    TRANSLATIONS = auto()
    IMAGE_GENERATIONS = auto()
    IMAGE_EDITS = auto()

    __hash__ = object.__hash__  # Enum's own is written in Python, and this is a key on every request.


CHAT_APIS = (Api.CHAT, Api.MESSAGES, Api.RESPONSES)
_MAX_TOKENS_FIELDS = ("max_completion_tokens", "max_tokens", "max_output_tokens", "n_predict")


class Request(Struct):
    """A body, and the few fields of it that the gateway needs."""

    api: Api
    body: JsonObject
    stream: bool = False
    choices: int = 1
    """How many answers it asks for: `n` times the number of prompts."""
    translator: ClientTranslator | None = None
    prompts: int = 1
    """More than 1 for a batch of completions."""
    is_form: bool = False
    """It came as multipart/form-data, and is sent on as a form."""
    clamps_max_tokens: bool = False
    caches_prompts: bool = False
    """This and `clamps_max_tokens` are copied from the model's settings."""
    _chat: Chat | None = None

    def maximum(self) -> float:
        """The client's own token maximum. Infinite if it gave none."""
        for name in _MAX_TOKENS_FIELDS:
            if isinstance(value := self.body.get(name), int | float):
                return value
        return math.inf

    def chat(self) -> Chat:
        """The neutral form. It is made once, and only for a backend that speaks another API."""
        if self._chat is None:
            self._chat = self.client().read_request(self.body)
        return self._chat

    def client(self) -> ClientTranslator:
        if self.translator is None:
            raise unsupported("This request cannot be translated for the backend.")
        return self.translator


class StreamWriter(ABC):
    """Neutral events in, the client's SSE out."""

    @abstractmethod
    def write(self, event: Event) -> bytes:
        """The bytes for one event. Those for `Finish` end the stream."""

    @abstractmethod
    def write_error(self, error: GatewayError) -> bytes: ...


class ClientTranslator(ABC):
    """Between a client's API and the neutral form."""

    @abstractmethod
    def read_request(self, body: JsonObject) -> Chat:
        """A field that would change the answer and has no neutral form is an `unsupported` error."""

    @abstractmethod
    def write_answer(self, request: Request, answer: Answer) -> Json: ...

    @abstractmethod
    def stream_writer(self, request: Request, prompt_tokens: int | None) -> StreamWriter:
        """`prompt_tokens` is the gateway's count, when it has an exact one."""

    def field_name(self, name: str, body: JsonObject) -> str:
        """What this client calls the field that has this name in chat completions."""
        return name
