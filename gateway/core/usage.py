"""Token usage, in one convention for every provider."""

from msgspec import Struct

TOKEN_TYPES = ("input", "output", "cached_input", "cache_write", "reasoning")


class Usage(Struct, gc=False):
    """The tokens that a request used. None means unknown, which is not zero.

    `input` includes both cache counts, which never overlap, and `output` includes `reasoning`.
    """

    input: int | None = None
    output: int | None = None
    cached_input: int | None = None
    cache_write: int | None = None
    reasoning: int | None = None
    estimated: bool = False
    """The backend did not report all of it, and the gateway filled in the rest."""
    cache_write_1h: int | None = None
    """The part of `cache_write` that is kept for an hour, and costs more."""

    @property
    def total(self) -> int:
        return (self.input or 0) + (self.output or 0)

    def by_type(self) -> dict[str, int]:
        """The counts that are known."""
        return {name: count for name in TOKEN_TYPES if (count := getattr(self, name)) is not None}
