"""Keeps work on large texts off the event loop, and spares small ones the hop to a thread."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_INLINE_BYTES = 64 * 1024


async def run_sized(size: int, work: Callable[[], T]) -> T:
    return work() if size <= _INLINE_BYTES else await asyncio.to_thread(work)
