"""Checks of token ids that need no vocabulary."""

from gateway.core.errors import GatewayError, invalid_request


def check_id_range(tokens: list[int], param: str = "tokens") -> None:
    """Engines keep an id in 32 bits, and llama.cpp wraps a larger one round to another token."""
    for token in (min(tokens, default=0), max(tokens, default=0)):
        if not 0 <= token < 2**31:
            raise not_in_vocabulary(token, param)


def not_in_vocabulary(token: int, param: str = "tokens") -> GatewayError:
    return invalid_request(f"The token id {str(token)[:40]} is not in the vocabulary.", param)
