"""The size of an image in a content part of any client API, read from its header."""

import binascii
import io
from typing import Any, NamedTuple

MAX_PIXELS = 178_956_970
"""Engines refuse a larger image, as Pillow takes it for a decompression bomb."""
_HEADER_CHARACTERS = 2**19
"""Of base64. A JPEG's size can come after a thumbnail and a colour profile."""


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
    """Upright, as engines turn it. None for an image by URL, and for one that cannot be read."""
    import imagesize

    if not is_inline(part):
        return None
    start = source_of(part)[:_HEADER_CHARACTERS].rpartition(";base64,")[2]
    try:
        size = Size(*imagesize.get(io.BytesIO(binascii.a2b_base64(start[: len(start) // 4 * 4]))))
    except ValueError:
        return None
    return size if min(size) > 0 and size.width * size.height <= MAX_PIXELS else None
