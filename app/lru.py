"""The cache that every layer uses. A request reads hundreds of entries, so a hit must be cheap."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


class Lru(Generic[Key, Value]):
    """Drops the least recently used values once their sizes add up to over `capacity`. For one thread."""

    def __init__(self, capacity: int, size_of: Callable[[Value], int] = lambda _: 1) -> None:
        self._capacity = capacity
        self._size_of = size_of
        self._entries: OrderedDict[Key, tuple[Value, int]] = OrderedDict()
        self._used = 0

    def get(self, key: Key) -> Value | None:
        entry = self._entries.get(key)
        if entry is None:
            return None
        self._entries.move_to_end(key)
        return entry[0]

    def put(self, key: Key, value: Value) -> None:
        """A value larger than the whole cache is not kept, and displaces nothing."""
        size = self._size_of(value)
        if size > self._capacity:
            return
        self.pop(key)
        self._entries[key] = value, size
        self._used += size
        while self._used > self._capacity:
            _, (_, freed) = self._entries.popitem(last=False)
            self._used -= freed

    def pop(self, key: Key) -> Value | None:
        value, size = self._entries.pop(key, (None, 0))
        self._used -= size
        return value
