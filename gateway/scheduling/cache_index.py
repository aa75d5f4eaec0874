"""Which blocks one replica is believed to have in its prefix cache.

It follows the engines' own rule. Running requests hold their blocks. The other blocks stay until room is
needed, and then the least recently used go first, a prompt's end before its start.
"""

from collections import Counter, OrderedDict
from collections.abc import Container, Iterable, Sequence
from itertools import takewhile


class CacheIndex:
    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        """In blocks."""
        self.held = Counter[int]()
        """How many running requests use each block."""
        self._last_use = OrderedDict[int, int]()
        """Oldest first. A use is numbered by `_uses`."""
        self._uses = 0

    def __len__(self) -> int:
        return len(self._last_use)

    def match(self, blocks: Sequence[int]) -> tuple[int, int]:
        """How many leading blocks are cached, and how many of those are held."""
        held = _leading(blocks, self.held)
        return held + _leading(blocks[held:], self._last_use), held

    def last_use(self, block: int) -> int:
        return self._last_use[block]

    def hold(self, blocks: Sequence[int]) -> None:
        self.held.update(blocks)

    def release(self, blocks: Sequence[int]) -> None:
        held = self.held
        for block in blocks:
            if users := held.pop(block) - 1:
                held[block] = users

    def store(self, blocks: Sequence[int]) -> None:
        last_use, use = self._last_use, self._uses + 1
        self._uses = use
        for block in reversed(blocks):
            last_use[block] = use
            last_use.move_to_end(block)
        for _ in range(len(last_use) - self.capacity):
            last_use.popitem(last=False)

    def remove(self, blocks: Iterable[int]) -> None:
        for block in blocks:
            self._last_use.pop(block, None)

    def evict_up_to(self, use: int) -> None:
        """A block that was last used then is gone, so all older ones are gone too."""
        last_use = self._last_use
        self.remove(list(takewhile(lambda block: last_use[block] <= use, last_use)))

    def clear(self) -> None:
        self._last_use.clear()


def _leading(blocks: Sequence[int], known: Container[int]) -> int:
    return len(list(takewhile(known.__contains__, blocks))) if blocks and blocks[0] in known else 0
