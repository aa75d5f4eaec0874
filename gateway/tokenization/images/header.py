"""The size of an image in a content part of any client API, read from its header."""

import binascii
import io
import re
from typing import Any, NamedTuple

MAX_PIXELS = 178_956_970
"""Engines refuse a larger image, as Pillow takes it for a decompression bomb."""
_HEADER_CHARACTERS = 2**19
"""Of base64. A JPEG's size can come after a thumbnail and a colour profile."""
_COMMON_FORMAT = re.compile(rb"\x89PNG\r\n\x1a\n|\xff\xd8|GIF8[79]a|RIFF....WEBP|BM", re.DOTALL)
"""The library reads more, but a few hundred bytes of AVIF can cost it seconds."""
_WEBP_HAS_METADATA = 0b1100


class Size(NamedTuple):
    width: int
    height: int


def source_of(part: dict[str, Any]) -> str:
    """An image part's URL or its base64. Empty if it has neither."""
    match part:
        case {"image_url": {"url": str(source)} | str(source)} | {"source": {"data": str(source)}}:
            return source
    return ""


def is_inline(part: dict[str, Any]) -> bool:
    source = source_of(part)
    return source.startswith("data:") if "image_url" in part else bool(source)


def size_of(part: dict[str, Any]) -> Size | None:
    """After a JPEG's EXIF rotation, as engines apply it. None for an image by URL, or an unreadable one."""
    import imagesize

    if not _COMMON_FORMAT.match(header := _header(part)):
        return None
    size = Size(*imagesize.get(io.BytesIO(header)))
    return size if min(size) > 0 and size.width * size.height <= MAX_PIXELS else None


def may_be_rotated(part: dict[str, Any]) -> bool:
    """Whether it may have an orientation that `size_of` does not read: in XMP, or in a PNG or WebP."""
    header = _header(part)
    if header[12:16] == b"VP8X":
        return int.from_bytes(header[20:21]) & _WEBP_HAS_METADATA != 0
    return b"tiff:Orientation" in header or (header.startswith(b"\x89PNG") and b"eXIf" in header)


def _header(part: dict[str, Any]) -> bytes:
    start = source_of(part)[:_HEADER_CHARACTERS].rpartition(";base64,")[2] if is_inline(part) else ""
    try:
        return binascii.a2b_base64(start[: len(start) // 4 * 4])
    except ValueError:
        return b""
