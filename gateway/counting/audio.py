"""How long an uploaded sound is, for a backend that does not report it."""

from contextlib import suppress
from io import BytesIO

from gateway.wire.upload import Upload

_USUAL_BYTES_PER_SECOND = 16_000
"""128 kbit/s."""
_MOST_BYTES_PER_SECOND = 576_000
_FEWEST_BYTES_PER_SECOND = 500
"""From 24-bit stereo at 96 kHz down to the lowest rates of speech codecs. A header can lie."""


def seconds_of(upload: Upload) -> float:
    """From its header or, for a format such as WebM, from its size."""
    from tinytag import TinyTag, TinyTagException

    with suppress(TinyTagException):
        if seconds := TinyTag.get(file_obj=BytesIO(b"".join(upload.pieces)), tags=False).duration:
            shortest, longest = upload.size / _MOST_BYTES_PER_SECOND, upload.size / _FEWEST_BYTES_PER_SECOND
            return min(max(shortest, seconds), longest)
    return upload.size / _USUAL_BYTES_PER_SECOND
