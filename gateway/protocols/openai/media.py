"""Relays the audio, image and moderation routes. Answers pass unchanged, and are read for their usage."""

from typing import Any

import msgspec
from msgspec import Raw, Struct

from gateway.core.errors import GatewayError, bad_backend_response
from gateway.core.usage import MediaUsage, Usage
from gateway.protocols.codec import BackendCodec, Reply, decode_relayed
from gateway.protocols.errors import error_from_json
from gateway.protocols.openai.errors import error_event
from gateway.protocols.openai.usage import count_in, read_usage
from gateway.protocols.output_size import output_size
from gateway.protocols.payload import Payload
from gateway.protocols.request import Api, Request
from gateway.protocols.stream import StreamCodec
from gateway.wire.frames import Frame
from gateway.wire.json_object import JsonObject
from gateway.wire.sse import SseFramer

MAX_SECONDS = 10**6
_TEXT_FORMATS = ("text", "srt", "vtt")
_TEXT_TYPES = ("text/plain", "text/vtt", "application/x-subrip")
_AUDIO_TYPES = ("application/octet-stream", "audio/")


class _Answer(Struct, gc=False):
    """A whole answer, or one event of a stream."""

    type: Any = None
    model: Any = None
    error: Any = None
    usage: Any = None
    duration: Any = None
    data: list[Raw] | None = None
    delta: Any = None
    choices: Any = None


class MediaRelay(BackendCodec):
    may_lack_route = True

    def __init__(self, api: Api) -> None:
        self.api = api

    def encode(self, request: Request, model: str) -> JsonObject:
        return request.body if request.body.get("model") == model else request.body.changed({"model": model})

    def reply(self, payload: Payload, body: bytes) -> Reply:
        answer = decode_relayed(body, _Answer)
        if answer.error:
            raise error_from_json({"error": answer.error})
        return Reply(body, answer.model if type(answer.model) is str else None, _usage_of(answer))

    def stream(self, payload: Payload, prompt_tokens: int | None) -> StreamCodec:
        return _Events()


class TranscriptRelay(MediaRelay):
    """A transcript is JSON, plain text or subtitles."""

    def content_types(self, payload: Payload) -> tuple[str, ...]:
        is_text = payload.body.get("response_format") in _TEXT_FORMATS and not payload.request.stream
        return (*_TEXT_TYPES, "application/json") if is_text else super().content_types(payload)

    def reply(self, payload: Payload, body: bytes) -> Reply:
        if payload.body.get("response_format") in _TEXT_FORMATS:
            return Reply(body, None, None)
        return super().reply(payload, body)


class SpeechRelay(MediaRelay):
    """Speech is always a stream: of sound, unless the client asks for events."""

    def content_types(self, payload: Payload) -> tuple[str, ...]:
        return super().content_types(payload) if _wants_events(payload) else _AUDIO_TYPES

    def stream(self, payload: Payload, prompt_tokens: int | None) -> StreamCodec:
        return _Events() if _wants_events(payload) else _Sound()


MEDIA_CODECS: dict[Api, BackendCodec] = {
    **{api: TranscriptRelay(api) for api in (Api.TRANSCRIPTIONS, Api.TRANSLATIONS)},
    **{api: MediaRelay(api) for api in (Api.IMAGE_GENERATIONS, Api.IMAGE_EDITS, Api.MODERATIONS)},
    Api.SPEECH: SpeechRelay(Api.SPEECH),
}


def _wants_events(payload: Payload) -> bool:
    return bool(payload.body.get("stream_format") == "sse")


def _usage_of(answer: _Answer) -> Usage:
    fields = answer.usage if type(answer.usage) is dict else {}
    names = ("input_tokens", "output_tokens") if "input_tokens" in fields else ()
    usage = read_usage(fields, *names) or Usage()
    usage.audio_input = usage.audio_input or count_in(fields.get("input_token_details"), "audio_tokens")
    usage.image_input = count_in(fields.get("input_tokens_details"), "image_tokens")
    # OpenAI's and vLLM's, Mistral's, and that of the verbose format.
    for seconds in (fields.get("seconds"), fields.get("prompt_audio_seconds"), answer.duration):
        if (seconds := _seconds(seconds)) is not None:
            usage.media = MediaUsage(seconds=seconds)
            break
    if answer.data is not None or str(answer.type).startswith("image_"):
        usage.image_output = count_in(fields.get("output_tokens_details"), "image_tokens") or usage.output
    if answer.data is not None:
        usage.media = MediaUsage(images=len(answer.data))
    return usage


def _seconds(value: Any) -> float | None:
    try:
        seconds = msgspec.convert(value, float, strict=False)  # vLLM writes a duration as a string.
    except msgspec.ValidationError:
        return None
    return seconds if 0 <= seconds < MAX_SECONDS else None


class _Events(StreamCodec):
    """OpenAI ends these streams with a last event, and vLLM with a marker."""

    write_error = staticmethod(error_event)

    def __init__(self) -> None:
        super().__init__(SseFramer())
        self._is_complete = False

    def handle(self, frame: Frame) -> bytes:
        if frame.data.strip() == b"[DONE]":
            self.finished = True
            return frame.raw
        event = decode_relayed(frame.data, _Answer)
        if event.error or "error" in (frame.event, event.type):
            raise error_from_json(msgspec.json.decode(frame.data))
        self.started = True
        self.count_output(output_size(event.delta) or output_size(event.choices))
        self._is_complete = str(event.type).endswith((".done", ".completed"))
        if event.usage:
            self.report_usage(_usage_of(event))
        return frame.raw

    def handle_end(self) -> bytes:
        self.finished = self._is_complete
        return b""


class _Sound(StreamCodec):
    has_heartbeats = False

    def __init__(self) -> None:
        super().__init__(SseFramer())

    def feed(self, data: bytes) -> bytes:
        if not self.started and data.startswith((b'{"', b"<!", b"<html")):
            self.error = bad_backend_response("it is not audio")
            return b""
        self.started = True
        return data

    def handle(self, frame: Frame) -> bytes:
        return frame.raw

    def handle_end(self) -> bytes:
        self.finished = self.started
        return b""

    def write_error(self, error: GatewayError) -> bytes:
        return b""  # Sound has no place for one, so the client's connection is cut.
