"""Codecs, which relay a request to a backend or translate it, and do the same for the answer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import msgspec

from gateway.core.chat import Answer, Chat, ToolCall
from gateway.core.errors import GatewayError, invalid_request
from gateway.core.usage import Usage, with_service_tier
from gateway.protocols.answers import answer_from, events_of
from gateway.protocols.cache_marks import with_cache_marks
from gateway.protocols.errors import error_from_json
from gateway.protocols.payload import Payload
from gateway.protocols.repairs import Rule
from gateway.protocols.request import Api, Request
from gateway.protocols.stops import StopCutter, checked_stops
from gateway.protocols.stream import StreamCodec, StreamReader, TranslatedStream
from gateway.protocols.tool_names import renamed, short_names, with_short_names
from gateway.protocols.values import Json
from gateway.wire.frames import Framer
from gateway.wire.json_object import JsonObject
from gateway.wire.nonstandard_json import decode_nonstandard
from gateway.wire.sse import SseFramer

T = TypeVar("T")


class Reply(msgspec.Struct, gc=False):
    """A non-streamed answer, ready to send to the client."""

    body: bytes
    model: str | None
    usage: Usage | None
    stored_id: str | None = None
    """Set if the backend may keep the answer under this id."""


class BackendCodec(ABC):
    """How requests of one client API are sent to one kind of backend."""

    api: Api | None = None
    """The API that the backend speaks, if it is also one of the client APIs."""
    max_tokens_paths: tuple[tuple[str, ...], ...] = ()
    """The JSON paths of the output token maximum. The first one present in a body applies."""
    usage_per_choice = False
    """The backend reports usage for each choice of a stream, and for one choice of a plain answer."""
    model_family = ""
    """The family to assume when estimating an image's tokens, if the model's name does not show one."""
    may_lack_route = False
    """Many servers lack its route, so a missing route is reported as `unsupported`."""
    repair_rules: Sequence[Rule] = ()
    framer: Callable[[], Framer] = SseFramer

    def payload(self, request: Request, model: str) -> Payload:
        return Payload(request, self, model, self.encode(request, model))

    def content_types(self, payload: Payload) -> tuple[str, ...]:
        """Allowed prefixes of the answer's content type. The first replaces a type that matches none."""
        return ("text/event-stream",) if payload.request.stream else ("application/json",)

    def refit(self, payload: Payload) -> JsonObject:
        """Adjust the fields that depend on the token maximum, which the gateway may have lowered."""
        return payload.body

    @abstractmethod
    def encode(self, request: Request, model: str) -> JsonObject: ...

    @abstractmethod
    def reply(self, payload: Payload, body: bytes) -> Reply:
        """Read a non-streamed 200. It may raise a `GatewayError`, or one of `MALFORMED`."""

    @abstractmethod
    def stream(self, payload: Payload, prompt_tokens: int | None) -> StreamCodec: ...


class _RelayedAnswer(msgspec.Struct, gc=False):
    id: Any = None
    model: Any = None
    usage: Any = None
    error: Any = None
    service_tier: Any = None


def decode_relayed(data: bytes, into: type[T]) -> T:
    """Fall back to lenient decoding, because the client may accept JSON that is slightly invalid."""
    try:
        return msgspec.json.decode(data, type=into)
    except ValueError:
        return decode_nonstandard(data, into)


class Relay(BackendCodec):
    """For a backend that speaks the client's API. Its answers are inspected but not changed."""

    stores_answers = False

    @abstractmethod
    def clean_history(self, body: JsonObject) -> JsonObject:
        """Remove the signatures that the gateway added to earlier, translated answers."""

    @abstractmethod
    def read_usage(self, usage: Any) -> Usage | None: ...

    def encode(self, request: Request, model: str) -> JsonObject:
        body = self.clean_history(request.body)
        return body if body.get("model") == model else body.changed({"model": model})

    def reply(self, payload: Payload, body: bytes) -> Reply:
        answer = decode_relayed(body, _RelayedAnswer)
        if answer.error:
            raise error_from_json({"error": answer.error})
        usage = with_service_tier(self.read_usage(answer.usage), answer.service_tier)
        reply = Reply(body, answer.model if type(answer.model) is str else None, usage)
        if self.stores_answers and type(answer.id) is str:
            reply.stored_id = answer.id
        return reply


class Translator(BackendCodec):
    """For a backend that speaks another API. Requests and answers go through the neutral form."""

    can_forbid_parallel_calls = False
    """If it cannot and the client allows only one call, the gateway drops the later calls."""
    limits_tool_names = False
    """Long tool names are shortened in the request and restored in the answer."""
    takes_stops = True
    """If its API has no stop sequences, the gateway cuts the answer."""
    takes_cache_marks = False
    stream_reader: Callable[[str], StreamReader]
    """Makes the reader of one stream, given the requested model."""

    @abstractmethod
    def write_request(self, chat: Chat, model: str, stream: bool) -> Json:
        """Raises `unsupported` for a field that the backend lacks and that would change the answer.

        The error's `param` is the field's name in chat completions.
        """

    @abstractmethod
    def read_answer(self, answer: Json, model: str) -> Answer:
        """`model` is the requested model, for a backend that does not name one."""

    def payload(self, request: Request, model: str) -> Payload:
        payload = super().payload(request, model)
        if not self.takes_stops:
            payload.stops = checked_stops(request.chat().stop)
        return payload

    def encode(self, request: Request, model: str) -> JsonObject:
        chat = request.chat()
        if self.takes_cache_marks and (request.caches_prompts or chat.cache_key):
            chat = with_cache_marks(chat)
        if chat.tool_choice and chat.tool_choice.mode == "required" and not chat.tools:
            raise invalid_request("tool_choice demands a tool call, but there are no tools.", "tool_choice")
        if self.limits_tool_names:
            chat = with_short_names(chat)
        try:
            return JsonObject(self.write_request(chat, model, request.stream))
        except GatewayError as error:
            param = request.client().field_name(error.param or "messages", request.body)
            message = f"{param}: {error.message}"  # Anthropic's errors have no `param` field.
            raise GatewayError(error.status, message, code=error.code, param=param) from None

    def reply(self, payload: Payload, body: bytes) -> Reply:
        value = msgspec.json.decode(body, type=Json)
        if value.get("error"):
            raise error_from_json(value)
        answer = self.read_answer(value, payload.model)
        if payload.stops:
            answer = answer_from(StopCutter(payload.stops).cut(events_of(answer)))
        if self._drops_later_calls(payload):
            first = next((part for part in answer.parts if isinstance(part, ToolCall)), None)
            answer.parts = [part for part in answer.parts if part is first or not isinstance(part, ToolCall)]
        if names := self._long_names(payload):
            answer.parts = renamed(answer.parts, names)
        written = payload.request.client().write_answer(payload.request, answer)
        return Reply(msgspec.json.encode(written), answer.model, answer.usage)

    def stream(self, payload: Payload, prompt_tokens: int | None) -> StreamCodec:
        writer = payload.request.client().stream_writer(payload.request, prompt_tokens)
        stream = TranslatedStream(self.framer(), self.stream_reader(payload.model), writer)
        stream.first_call_only = self._drops_later_calls(payload)
        stream.tool_names = self._long_names(payload)
        stream.cutter = StopCutter(payload.stops) if payload.stops else None
        return stream

    def _drops_later_calls(self, payload: Payload) -> bool:
        return not self.can_forbid_parallel_calls and payload.request.chat().parallel_tool_calls is False

    def _long_names(self, payload: Payload) -> dict[str, str]:
        """Maps each shortened tool name back to the client's name."""
        names = short_names(payload.request.chat()) if self.limits_tool_names else {}
        return {short: long for long, short in names.items()}
