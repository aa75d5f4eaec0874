"""Estimating a prompt's tokens from the size of its body, when no source has counted them.

Every field counts unless it is known to be a setting, so a field that an API or an engine adds is covered.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from gateway.protocols.payload import Payload
from gateway.tokenization.estimate import estimate_media
from gateway.tokenization.images.estimates import has_formula
from gateway.tokenization.media import is_image, is_media
from gateway.wire.json_object import JsonObject

SETTINGS = frozenset(
    {"model", "stream", "stream_options", "user", "metadata", "store", "service_tier", "safety_identifier"}
    | {"max_tokens", "max_completion_tokens", "max_output_tokens", "n", "best_of", "seed", "include"}
    | {"temperature", "top_p", "top_k", "min_p", "frequency_penalty", "presence_penalty", "logit_bias"}
    | {"stop", "stop_sequences", "stop_token_ids", "bad_words", "allowed_token_ids"}
    | {"logprobs", "top_logprobs"}
    | {"grammar", "guided_json", "guided_regex", "guided_choice", "guided_grammar", "structured_outputs"}
    | {"json_schema", "regex", "ebnf", "encoding_format", "dimensions", "client_metadata"}
    | {"prompt_cache_key", "cache_salt", "kv_transfer_params", "context_management"}
)
"""Top-level fields that no model reads."""

_BYTES_PER_TOKEN = 4
_ENCODED_BYTES_PER_TOKEN = 50
"""For a sound, a video or a document in base64. An image's size says little about its tokens."""
_WITH_MEDIA = ("messages", "input")
_NESTED_PARTS = ("content", "output")
_ENCODED_FIELDS = frozenset({"url", "image_url", "data", "file_data", "image_embeds", "audio_embeds"})
_IDS = re.compile(rb"\[[\s\[]*\d")


def estimate_body(payload: Payload) -> int:
    """For a relayed request it reads what the backend is sent, and otherwise what the client sent."""
    is_relayed = payload.codec.api is payload.request.api
    model = payload.model if has_formula(payload.model) else payload.codec.model_family or payload.model
    return estimate_request(payload.body if is_relayed else payload.request.body, model)


def estimate_request(body: JsonObject, model: str = "") -> int:
    """The model's name picks the formula for images. The default is the name in the body."""
    return max(estimate_fields(body, body.names() - SETTINGS, model or str(body.get("model"))), 1)


def estimate_fields(body: JsonObject, names: Iterable[str], model: str = "") -> int:
    return sum(_estimate_field(body, name, model) for name in names)


def estimate_text(text: bytes) -> int:
    """One token for every four characters, and one more for every two continuation bytes of UTF-8."""
    characters = len(text) if text.isascii() else len(text.decode(errors="replace"))
    return -(-characters // _BYTES_PER_TOKEN) + (len(text) - characters) // 2


def _estimate_field(body: JsonObject, name: str, model: str) -> int:
    raw = bytes(body.raw(name))
    if _IDS.match(raw) and b'"' not in raw:
        return raw.count(b",") + 1
    tokens = estimate_text(raw)
    if name in _WITH_MEDIA and raw.startswith(b"["):
        for part in _media_parts(body.get(name)):
            encoded = _encoded_size(part)
            by_size = 0 if is_image(part) else encoded // _ENCODED_BYTES_PER_TOKEN
            tokens += max(estimate_media(part, model), by_size)
            tokens -= encoded // _BYTES_PER_TOKEN  # Its base64 was counted as text above.
    return tokens


def _media_parts(items: list[Any]) -> Iterator[dict[str, Any]]:
    """Only in the places where an API takes media. Anywhere else, the model would read it as text."""
    for item in items:
        if type(item) is dict:
            if "role" not in item and is_media(item):
                yield item
            for name in _NESTED_PARTS:
                if type(nested := item.get(name)) is list:
                    yield from _media_parts(nested)


def _encoded_size(part: dict[str, Any]) -> int:
    if part.get("type") == "text":  # The source of a plain-text document.
        return 0
    size = sum(len(value) for name, value in part.items() if type(value) is str and name in _ENCODED_FIELDS)
    return size + sum(_encoded_size(value) for value in part.values() if type(value) is dict)
