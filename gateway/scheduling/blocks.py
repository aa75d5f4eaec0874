"""Prompts as chains of block hashes, which is how engines' prefix caches see them.

A block's hash covers the model, the cache salt and every token up to the block's end. So two prompts have
the same hash at one position exactly when an engine could reuse one's cache for the other up to there.

The hash is a running CRC-32. It is the same in every process, and it can be continued from any token: after
a conversation's earlier text, or across an engine's own smaller blocks. A collision can only send a request
to a replica that then has to prefill it.
"""

from hashlib import blake2b
from typing import NamedTuple
from zlib import crc32

from gateway.core.tokens import ID_BYTES

BLOCK_TOKENS = 256


class Chain(NamedTuple):
    """The hash of a prompt's first tokens, and how many those are."""

    checksum: int
    tokens: int = 0


def root(model: str, salt: str = "") -> Chain:
    """`model` is the backend's name for it, so it may be a LoRA adapter."""
    identity = f"{len(model)}:{model}{salt}".encode(errors="replace")
    return Chain(int.from_bytes(blake2b(identity, digest_size=4).digest()))


def extend(chain: Chain, data: bytes, token_bytes: int = ID_BYTES) -> tuple[list[int], Chain]:
    """The hashes of the blocks that end within these further tokens, and the chain after them."""
    checksum, blocks, start = chain.checksum, [], 0
    first_end = (BLOCK_TOKENS - chain.tokens % BLOCK_TOKENS) * token_bytes
    for end in range(first_end, len(data) + 1, BLOCK_TOKENS * token_bytes):
        blocks.append(checksum := crc32(data[start:end], checksum))
        start = end
    return blocks, Chain(crc32(data[start:], checksum), chain.tokens + len(data) // token_bytes)
