"""Token usage, in one convention for every provider."""

from msgspec import Struct


class Usage(Struct, gc=False):
    """What a backend reported. None means unknown, which is not zero.

    `input` includes both cache counts, and `output` includes `reasoning`.
    """

    input: int | None = None
    output: int | None = None
    cached_input: int | None = None
    cache_write: int | None = None
    reasoning: int | None = None

    @property
    def total(self) -> int:
        return (self.input or 0) + (self.output or 0)
