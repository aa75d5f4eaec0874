"""`multipart/form-data`, read into a `JsonObject` and written from one. Files are never copied.

A form is written anew, with a boundary of its own, so the backend reads the very fields that the gateway did.
"""

from __future__ import annotations

import secrets
from collections.abc import Iterator
from typing import Any

from msgspec.json import encode
from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from gateway.core.errors import GatewayError, invalid_request
from gateway.wire.json_object import JsonObject
from gateway.wire.upload import Upload

MAX_PARTS = 256
MAX_TEXT = 2**20
"""Bytes in all the fields that are not files."""
_MAX_PIECES = 4096
"""The parser splits a part wherever its content resembles the boundary."""
_FORM = b"multipart/form-data"


def is_form(content_type: str) -> bool:
    return content_type.lstrip().lower().startswith(_FORM.decode())


def read_form(data: bytes, content_type: str) -> JsonObject:
    """A field is a string or an `Upload`. One that is repeated is a list of them."""
    if not is_form(content_type):
        raise invalid_request("This route takes a body of the type multipart/form-data.")
    if not (boundary := parse_options_header(content_type.encode(errors="replace"))[1].get(b"boundary")):
        raise _broken("its Content-Type names no boundary")
    values: dict[str, list[str | Upload]] = {}
    for name, value in _Reader().read(data, boundary):
        values.setdefault(name, []).append(value)
    return JsonObject({name: each[0] if len(each) == 1 else each for name, each in values.items()}, len(data))


def write_form(fields: JsonObject) -> tuple[str, list[bytes | memoryview]]:
    """Returns the content type, and the body in pieces."""
    boundary, pieces = secrets.token_hex(16), list[bytes | memoryview]()
    for name, value in _parts_of(fields):
        head = f"--{boundary}\r\nContent-Disposition: form-data; name=".encode() + _quoted(name.encode())
        if isinstance(value, Upload):
            head += b"; filename=%b\r\nContent-Type: %b" % (_quoted(value.filename), value.content_type)
            content = value.pieces
        else:
            content = [memoryview(value.encode() if isinstance(value, str) else encode(value))]
        pieces += [head + b"\r\n\r\n", *content, b"\r\n"]
    return f"{_FORM.decode()}; boundary={boundary}", [*pieces, f"--{boundary}--\r\n".encode()]


def _parts_of(fields: JsonObject) -> Iterator[tuple[str, Any]]:
    for name, value in fields.to_dict().items():
        yield from ((name, each) for each in (value if type(value) is list else [value]) if each is not None)


def _quoted(text: bytes) -> bytes:
    return b'"%b"' % text.replace(b"\\", b"\\\\").replace(b'"', b'\\"')


class _Reader:
    def __init__(self) -> None:
        self._parts: list[tuple[str, str | Upload]] = []
        self._headers: dict[bytes, bytes] = {}
        self._header = [b"", b""]
        self._pieces: list[memoryview] = []
        self._text_size = 0
        self._has_ended = False

    def read(self, data: bytes, boundary: bytes) -> list[tuple[str, str | Upload]]:
        try:
            parser = MultipartParser(
                boundary,
                {
                    "on_header_field": lambda data, start, end: self._add_to_header(0, data[start:end]),
                    "on_header_value": lambda data, start, end: self._add_to_header(1, data[start:end]),
                    "on_header_end": self._end_header,
                    "on_part_data": self._add_content,
                    "on_part_end": self._end_part,
                    "on_end": self._end,
                },
            )
            parser.write(data)
        except FormParserError:  # Its message can quote the body.
            raise _broken(
                "a boundary or a part's headers are malformed, as by a line break in a name"
            ) from None
        if not self._has_ended:
            raise _broken("it ends before its closing boundary")
        return self._parts

    def _add_to_header(self, half: int, data: bytes) -> None:
        self._header[half] += data

    def _end_header(self) -> None:
        name, value = self._header
        if any(byte < 32 for byte in value.replace(b"\t", b"")):
            raise _broken("a part's header holds a line break or another control character")
        self._headers[name.lower()], self._header = value, [b"", b""]

    def _add_content(self, data: bytes, start: int, end: int) -> None:
        self._pieces.append(memoryview(data)[start:end])
        if len(self._pieces) > _MAX_PIECES:
            raise _broken("its boundary occurs inside a part")

    def _end_part(self) -> None:
        options = parse_options_header(self._headers.get(b"content-disposition"))[1]
        if not options.get(b"name"):
            raise _broken("a part has no name")
        if len(self._parts) == MAX_PARTS:
            raise invalid_request(f"The form has more than {MAX_PARTS} parts.")
        name = _text(options[b"name"], "A field's name")
        if (filename := options.get(b"filename")) is not None:
            content_type = self._headers.get(b"content-type", b"application/octet-stream")
            self._parts.append((name, Upload(filename, content_type, self._pieces)))
        else:
            self._text_size += sum(map(len, self._pieces))
            if self._text_size > MAX_TEXT:
                message = f"The form has over {MAX_TEXT} bytes of text. A file's part needs a filename."
                raise invalid_request(message, name[:100])
            self._parts.append((name, _text(b"".join(self._pieces), f"The field {name[:100]!r}")))
        self._headers, self._pieces = {}, []

    def _end(self) -> None:
        self._has_ended = True


def _text(data: bytes, subject: str) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise invalid_request(f"{subject} is not UTF-8 text. A file's part needs a filename.") from None


def _broken(reason: str) -> GatewayError:
    return invalid_request(f"The body is not valid multipart/form-data: {reason}.")
