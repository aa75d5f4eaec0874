"""Applies vLLM's and SGLang's KV cache events to a replica's index. No I/O.

Engines' hashes are opaque and their blocks are smaller than ours. So for each of their blocks this keeps our
own running hash up to its end, and the hashes of our blocks that end within it.

The events change the same index as the gateway's own requests do. Whatever they miss, such as blocks that
were stored before the subscription, is therefore still predicted as it would be without them.
"""

from collections.abc import Iterator
from typing import Any, TypeAlias

import msgspec
from msgspec import Raw, Struct

from gateway.core.tokens import ID_BYTES, pack_ids
from gateway.scheduling.blocks import BLOCK_TOKENS, Chain, extend, root
from gateway.scheduling.cache_index import CacheIndex

EngineHash: TypeAlias = int | bytes

MAX_ENGINE_BLOCKS = 2**20


class _Batch(Struct, array_like=True):
    time: float
    events: list[Raw]


class _Event(Struct, tag=True, kw_only=True):
    medium: str | None = None
    group_idx: int | None = None


class BlockStored(_Event):
    block_hashes: list[EngineHash]
    token_ids: list[int]
    block_size: int
    parent_block_hash: EngineHash | None = None
    lora_name: str | None = None
    cache_salt: str | None = None
    extra_keys: list[list[Any] | None] | None = None
    kv_cache_spec_kind: str | None = None
    kv_cache_spec_sliding_window: int | None = None


class BlockRemoved(_Event):
    block_hashes: list[EngineHash]


class AllBlocksCleared(_Event):
    pass


class _Block(Struct, gc=False):
    checksum: int
    tokens: int
    ours: tuple[int, ...]


_decode_batch = msgspec.msgpack.Decoder(_Batch).decode
_decode_event = msgspec.msgpack.Decoder(BlockStored | BlockRemoved | AllBlocksCleared).decode


class KvEvents:
    def __init__(self, cache: CacheIndex, base_model: str) -> None:
        self._cache = cache
        self._base_model = base_model
        self._blocks: dict[EngineHash, _Block] = {}
        self._group: int | None = None
        """A hybrid model has a cache for each group of layers. Only one with full attention is followed."""

    def apply(self, payload: bytes) -> Iterator[bool]:
        """Each step applies one of a message's events, and says whether that could be read."""
        try:
            return map(self._apply_event, _decode_batch(payload).events)
        except (msgspec.DecodeError, ValueError):
            return iter([False])

    def clear(self) -> None:
        self._blocks.clear()
        self._cache.clear()
        self._group = None

    def _apply_event(self, data: Raw) -> bool:
        try:
            event = _decode_event(data)
            if isinstance(event, AllBlocksCleared):
                self.clear()
            elif (event.medium or "GPU").upper() == "GPU" and self._group in (None, event.group_idx):
                self._store(event) if isinstance(event, BlockStored) else self._remove(event)
        except (msgspec.DecodeError, ValueError, OverflowError):
            return False
        return True

    def _store(self, event: BlockStored) -> None:
        if event.kv_cache_spec_sliding_window or event.kv_cache_spec_kind == "mamba":
            return
        if not 0 < event.block_size * len(event.block_hashes) == len(event.token_ids):
            raise ValueError("The blocks do not match the tokens.")
        self._group = event.group_idx
        if event.parent_block_hash is None:
            chain = root(event.lora_name or self._base_model, _salt(event))
        elif (parent := self._blocks.get(event.parent_block_hash)) is not None:
            chain = Chain(parent.checksum, parent.tokens)
        else:
            return
        ids, size, stored = pack_ids(event.token_ids), event.block_size * ID_BYTES, []
        for start, engine_hash in zip(range(0, len(ids), size), event.block_hashes, strict=True):
            ours, chain = extend(chain, ids[start : start + size])
            self._blocks[engine_hash] = _Block(*chain, tuple(ours))
            stored += ours
        self._cache.store(stored)
        # Removals that were missed would pile up, so start afresh at twice what the cache can hold.
        if len(self._blocks) > min(
            2 * self._cache.capacity * BLOCK_TOKENS // event.block_size, MAX_ENGINE_BLOCKS
        ):
            self._blocks.clear()

    def _remove(self, event: BlockRemoved) -> None:
        for engine_hash in event.block_hashes:
            if (block := self._blocks.pop(engine_hash, None)) is not None:
                self._cache.remove(block.ours)


def _salt(event: BlockStored) -> str:
    """SGLang names it. vLLM lists it among the first block's keys, as the text after any adapter's name."""
    keys = [key for key in (event.extra_keys or [None])[0] or () if isinstance(key, str)]
    return event.cache_salt or "".join(keys[1:] if event.lora_name else keys)
