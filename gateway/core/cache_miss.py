"""Why a conversation's earlier prompt could not be reused from an engine's prefix cache."""

from typing import Literal

from msgspec import Struct


class CacheMiss(Struct, gc=False):
    reason: Literal["prompt_changed", "tools_changed", "template_rewrote", "rerouted", "evicted"]
    token: int
    """The position of the first token that could not be reused."""
    lost: int
    """The tokens of the earlier prompt from there on."""
    message: int | None = None
    """The position of the first message that changed, if one did."""

    def __str__(self) -> str:
        """As in the header `x-gateway-cache-miss`."""
        message = "" if self.message is None else f"message={self.message}; "
        return f"reason={self.reason}; {message}token={self.token}; lost={self.lost}"
