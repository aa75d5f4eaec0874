"""Keys' shares of the requests that one worker can run at once. The rule is that of `buffers.py`."""

from gateway.core.errors import overloaded
from gateway.limits.buffers import CLIENT_SHARE


class RequestSlots:
    def __init__(self, capacity: float) -> None:
        self._free = capacity
        self._by_key: dict[str, int] = {}

    def acquire(self, key_name: str) -> None:
        own = self._by_key.get(key_name, 0)
        if own + 1 > (self._free + own) * CLIENT_SHARE:
            raise overloaded("this key is using its whole share of the open files")
        self._by_key[key_name] = own + 1
        self._free -= 1

    def release(self, key_name: str) -> None:
        self._free += 1
        if own := self._by_key.pop(key_name) - 1:
            self._by_key[key_name] = own
