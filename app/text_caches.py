"""The caches of this process that hold users' words, so that an erasure can empty them all."""

from collections.abc import MutableMapping
from typing import Any, Protocol, TypeVar
from weakref import WeakValueDictionary


class _CachedFunction(Protocol):
    def cache_clear(self) -> None: ...


_Cache = MutableMapping[Any, Any] | _CachedFunction
_C = TypeVar("_C", bound=_Cache)

_caches: WeakValueDictionary[int, _Cache] = WeakValueDictionary()


def holds_text(cache: _C) -> _C:
    _caches[id(cache)] = cache
    return cache


def drop_cached_text() -> None:
    for cache in list(_caches.values()):
        if isinstance(cache, MutableMapping):
            cache.clear()
        else:
            cache.cache_clear()
