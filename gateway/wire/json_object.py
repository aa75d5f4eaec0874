"""A JSON object whose fields are decoded on demand and otherwise keep the bytes that they came with."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterable, KeysView, Mapping
from typing import Any

import msgspec
from msgspec import Raw

from gateway.core.errors import invalid_request
from gateway.core.offload import LARGE_BODY
from gateway.wire.json_limits import check_body
from gateway.wire.json_steps import decode_in_steps
from gateway.wire.upload import Upload

MAX_FIELDS = 1024
_BYTES_PER_VALUE = 50
"""About what a short string, a number or a field takes as a Python object."""

_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode
_decode = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder(enc_hook=Upload.describe).encode

_FIELD_START = re.compile(rb'\s*[{,]\s*"(?:[^"\\]|\\.)*+"\s*:\s*')
_OBJECT_END = re.compile(rb"\s*}\s*")
_LONE_SURROGATE = re.compile(rb"\\ud[89ab]..(?!\\ud[c-f])|(?<!\\ud[89ab]..)\\ud[c-f]", re.IGNORECASE)


class JsonObject:
    """Immutable, like the values that it hands out: `changed` makes a new one."""

    __slots__ = ("_bytes", "_decoded", "_fields", "decoded_size", "size")

    def __init__(self, fields: dict[str, Any], size: int = 0) -> None:
        self.size = size
        """The length of the body that this was parsed from, as a measure of what work on it costs."""
        self.decoded_size = 0
        """The memory that its values will take beyond `size`, once they are decoded."""
        self._fields = fields
        self._decoded: dict[str, Any] = {}
        self._bytes: bytes | None = None

    @classmethod
    def parse(cls, data: bytes) -> JsonObject:
        """Read a client's body. Of a repeated field only the last is kept, so no backend reads another."""
        data = data.removeprefix(codecs.BOM_UTF8)
        values = check_body(data)
        fields = _split(data)
        parsed = cls(fields, len(data))
        parsed.decoded_size = values * _BYTES_PER_VALUE
        if not _repeats_a_field(data, fields):
            parsed._bytes = data
        return parsed

    def __contains__(self, name: str) -> bool:
        return name in self._fields

    def __bytes__(self) -> bytes:
        if self._bytes is None:
            self._bytes = _encode(self._fields)
        return self._bytes

    def names(self) -> KeysView[str]:
        return self._fields.keys()

    def get(self, name: str) -> Any:
        """A field's value, or None when it is absent."""
        if name not in self._fields:
            return None
        if name in self._decoded:
            return self._decoded[name]
        value = self._fields[name]
        if type(value) is Raw:
            try:
                value = _decode(value) if len(value) < LARGE_BODY else decode_in_steps(value)
            except msgspec.MsgspecError as error:
                raise invalid_request(f"The field {name!r} cannot be read: {error}.", name) from None
            self._decoded[name] = value
        return value

    def drop_decoded(self) -> None:
        """Drop the decoded copies, which a stream would otherwise keep for as long as it runs."""
        self._decoded.clear()

    def raw(self, name: str) -> Raw:
        """A field as JSON, without the cost of decoding it."""
        value = self._fields.get(name)
        return value if type(value) is Raw else Raw(_encode(value))

    def to_dict(self) -> dict[str, Any]:
        return {name: self.get(name) for name in self._fields}

    def changed(self, values: Mapping[str, Any], without: Iterable[str] = ()) -> JsonObject:
        fields = {**self._fields, **values}
        for name in without:
            fields.pop(name, None)
        copy = JsonObject(fields, self.size)
        copy._decoded = {name: value for name, value in self._decoded.items() if name not in values}
        return copy

    def merged(self, values: Mapping[str, Any], *, overwrite: bool = True) -> JsonObject:
        """Like `changed`, but objects merge at every depth. Without `overwrite`, only gaps are filled."""
        changes = {}
        for name, value in values.items():
            if isinstance(value, dict) and isinstance(self.get(name), dict):
                inner = JsonObject(_decode_fields(self.raw(name)))
                changes[name] = Raw(bytes(inner.merged(value, overwrite=overwrite)))
            elif overwrite or self.get(name) is None:
                changes[name] = value
        return self.changed(changes) if changes else self


def _split(data: bytes) -> dict[str, Raw]:
    try:
        fields = _decode_fields(data)
    except msgspec.ValidationError:
        raise invalid_request("The body must be a JSON object.") from None
    except msgspec.DecodeError as error:
        if b"\0" in data[:4]:
            raise invalid_request("The body is not valid UTF-8: it looks like UTF-16 or UTF-32.") from None
        if lone := _LONE_SURROGATE.search(data):
            raise invalid_request(f"The body has half of a surrogate pair (byte {lone.start()}).") from None
        raise invalid_request(f"The body is not valid JSON: {error if data else 'it is empty'}.") from None
    if len(fields) > MAX_FIELDS:
        raise invalid_request(f"The body has more than {MAX_FIELDS} top-level fields.")
    return fields


def _repeats_a_field(data: bytes, fields: dict[str, Raw]) -> bool:
    """Step over the distinct fields: they account for the whole body unless one is repeated."""
    if len(data) == sum(map(len, fields)) + sum(map(len, fields.values())) + 4 * len(fields) + 1:
        return False  # With no white space, the quotes, colons and commas are all that is left.
    position = 0
    for value in fields.values():
        start = _FIELD_START.match(data, position)
        if start is None or not data.startswith(value, start.end()):
            return True
        position = start.end() + len(value)
    return _OBJECT_END.fullmatch(data, position) is None
