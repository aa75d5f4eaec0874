"""Rerank, moderation, audio and images: routes whose prompts no tokenizer counts."""

from collections.abc import Iterable
from typing import ClassVar

from msgspec import Raw

from gateway.core.errors import invalid_request, unsupported
from gateway.core.usage import MediaUsage, Usage
from gateway.counting.audio import seconds_of
from gateway.counting.estimate import estimate_fields
from gateway.counting.prompts import Prompt
from gateway.endpoints.base import GenerationEndpoint
from gateway.endpoints.generation import MAX_PROMPTS
from gateway.endpoints.span_content.media import BinaryContent, ImageContent, MediaContent, RerankContent
from gateway.protocols.fields import Fields
from gateway.protocols.payload import Payload
from gateway.protocols.request import Api, Request
from gateway.wire.json_object import JsonObject
from gateway.wire.multipart import is_form, read_form
from gateway.wire.upload import Upload

MAX_IMAGES = 1024

# For models that are priced by token and report none. These follow OpenAI's prices by minute and by image.
_TOKENS_PER_SECOND_HEARD = 17
_TOKENS_PER_SECOND_WRITTEN = 3
_TOKENS_PER_CHARACTER_SPOKEN = 1.4
_TOKENS_PER_IMAGE = 4160


class _Uncounted(GenerationEndpoint):
    counted_fields = frozenset()
    output_field = None
    text_fields: ClassVar[tuple[str, ...]]

    def prompts(self, payload: Payload) -> list[Prompt]:
        raise unsupported("The tokens of this route are not counted.")

    def estimate(self, payload: Payload) -> int:
        return estimate_fields(payload.body, payload.body.names() & self.text_fields)

    def opening(self, body: JsonObject) -> Iterable[Raw]:
        return map(body.raw, (*self.text_fields, "file"))  # No later turns, so this only spreads requests.

    def may_truncate(self, body: JsonObject) -> bool:
        return True

    def _read_form(self, data: bytes, content_type: str) -> JsonObject:
        """A text that came as a file would be neither estimated nor shown to a guardrail."""
        body = read_form(data, content_type)
        for name in self.text_fields:
            if any(isinstance(each, Upload) for each in _as_list(body.get(name))):
                raise invalid_request(f"{name} must be text: a part of the form without a filename.", name)
        return body


class Rerank(_Uncounted):
    text_fields = ("query", "documents")

    def parse(self, body: JsonObject) -> Request:
        fields, documents = Fields(body), body.get("documents")
        if body.get("query") is None:
            raise fields.invalid("query", "a string")
        if type(documents) is not list or not 0 < len(documents) <= MAX_PROMPTS:
            raise fields.invalid("documents", f"a list of 1 to {MAX_PROMPTS} texts")
        if (fields.integer("top_n") or 0) < 0:
            raise fields.invalid("top_n", "a positive integer")
        fields.flag("return_documents")
        return Request(Api.RERANK, body, choices=0)

    def estimate(self, payload: Payload) -> int:
        """The model reads the query once with each document."""
        documents = len(payload.request.body.get("documents"))
        return super().estimate(payload) + (documents - 1) * estimate_fields(payload.body, ["query"])


class Moderations(_Uncounted):
    text_fields = ("input",)

    def parse(self, body: JsonObject) -> Request:
        return Request(Api.MODERATIONS, body, choices=0)


class Speech(_Uncounted):
    text_fields = ("input", "instructions")
    has_media_usage = True

    def parse(self, body: JsonObject) -> Request:
        Fields(body).required_text("input")
        return Request(Api.SPEECH, body, stream=True, choices=0)

    def expected_usage(self, payload: Payload) -> Usage:
        characters = len(payload.request.body.get("input"))
        output = round(characters * _TOKENS_PER_CHARACTER_SPOKEN)
        return Usage(self.estimate(payload), output, media=MediaUsage(characters=characters))


class Transcriptions(_Uncounted):
    """Translations too."""

    text_fields = ("prompt",)
    generates_text = has_media_usage = True

    def decode(self, data: bytes, content_type: str) -> JsonObject:
        return self._read_form(data, content_type)

    def parse(self, body: JsonObject) -> Request:
        assert self.api is not None
        if not isinstance(body.get("file"), Upload):
            raise invalid_request("file is required: one part of the form, with a filename.", "file")
        return Request(self.api, body, _streams(body), choices=0, is_form=True)

    def expected_usage(self, payload: Payload) -> Usage:
        seconds = seconds_of(payload.request.body.get("file"))
        heard, written = (round(seconds * n) for n in (_TOKENS_PER_SECOND_HEARD, _TOKENS_PER_SECOND_WRITTEN))
        media = MediaUsage(seconds=seconds)
        return Usage(self.estimate(payload) + heard, written, estimated=True, audio_input=heard, media=media)


class Images(_Uncounted):
    text_fields = ("prompt",)
    has_media_usage = True

    def parse(self, body: JsonObject) -> Request:
        assert self.api is not None
        _images(body)
        values = map(body.get, body.names() & ("image", "image[]"))
        has_files = any(isinstance(each, Upload) for value in values for each in _as_list(value))
        return Request(self.api, body, _streams(body), choices=0, is_form=has_files)

    def expected_usage(self, payload: Payload) -> Usage:
        images = _images(payload.body)
        output = images * _TOKENS_PER_IMAGE
        return Usage(self.estimate(payload), output, image_output=output, media=MediaUsage(images=images))


class ImageEdits(Images):
    """Its images are files of a form, or else references in JSON."""

    def decode(self, data: bytes, content_type: str) -> JsonObject:
        if not is_form(content_type):
            return super().decode(data, content_type)
        body = self._read_form(data, content_type)
        if not self.parse(body).is_form:
            raise invalid_request("image is required: a part of the form, with a filename.", "image")
        return body


def _as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def _streams(body: JsonObject) -> bool:
    """In a form every value is text."""
    if (value := str(body.get("stream") or False).lower()) not in ("true", "false"):
        raise invalid_request("stream must be true or false.", "stream")
    return value == "true"


def _images(body: JsonObject) -> int:
    value = "1" if body.get("n") is None else str(body.get("n"))
    if not (value.isascii() and value.isdigit() and len(value) < 9 and 1 <= int(value) <= MAX_IMAGES):
        raise invalid_request(f"n must be an integer from 1 to {MAX_IMAGES}.", "n")
    return int(value)


_TRANSCRIPT, _IMAGES = MediaContent("Transcription"), ImageContent("Images")

RERANK = Rerank("/v1/rerank", "rerank", Api.RERANK, span_content=RerankContent())
MEDIA_ENDPOINTS = (
    Moderations("/v1/moderations", "moderation", Api.MODERATIONS, span_content=MediaContent("Moderation")),
    Speech("/v1/audio/speech", "speech", Api.SPEECH, span_content=BinaryContent("Speech")),
    Transcriptions("/v1/audio/transcriptions", "transcription", Api.TRANSCRIPTIONS, span_content=_TRANSCRIPT),
    Transcriptions("/v1/audio/translations", "translation", Api.TRANSLATIONS, span_content=_TRANSCRIPT),
    Images("/v1/images/generations", "image_generation", Api.IMAGE_GENERATIONS, span_content=_IMAGES),
    ImageEdits("/v1/images/edits", "image_edit", Api.IMAGE_EDITS, span_content=_IMAGES),
)
