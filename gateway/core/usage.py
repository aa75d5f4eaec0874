"""Token usage, in one convention for every provider."""

from msgspec import Struct

# A backend may report nonsense. That must not overflow a sum, or make later charges round to nothing.
MAX_TOKENS_USED = 10**9
MAX_COST = 1e6

TOKEN_TYPES = ("input", "output", "cached_input", "cache_write", "reasoning")


class MediaUsage(Struct, gc=False):
    """What the audio and image routes are priced by."""

    images: int = 0
    seconds: float = 0.0
    """The length of the audio that was sent."""
    characters: int = 0
    """The length of the text that was spoken."""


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
    audio_input: int | None = None
    audio_output: int | None = None
    """The parts of `input` and `output` that are audio, which costs more."""
    image_input: int | None = None
    image_output: int | None = None
    """The parts of `input` and `output` that are images, on the image routes."""
    service_tier: str | None = None
    """The tier that served the request, if the answer names it."""
    media: MediaUsage | None = None

    @property
    def total(self) -> int:
        return (self.input or 0) + (self.output or 0)

    def by_type(self) -> dict[str, int]:
        """The counts that are known."""
        return {name: count for name in TOKEN_TYPES if (count := getattr(self, name)) is not None}

    def __add__(self, other: "Usage") -> "Usage":
        """For reporting. The details that only decide the price are left out."""
        total = Usage(estimated=self.estimated or other.estimated)
        for name, count in (*self.by_type().items(), *other.by_type().items()):
            setattr(total, name, (getattr(total, name) or 0) + count)
        return total


def with_service_tier(usage: Usage | None, tier: object) -> Usage | None:
    if usage is not None and type(tier) is str:
        usage.service_tier = tier
    return usage
