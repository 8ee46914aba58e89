"""Keeps work on large texts off the event loop, and spares small ones the hop to a thread."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

T = TypeVar("T")

_INLINE_BYTES = 64 * 1024
_LIGHT_INLINE_BYTES = 1024 * 1024
_HUGE_BYTES = 4 * 1024 * 1024
# Huge texts take turns, so that they fill neither the threads that other requests need, nor the memory.
_HUGE_WORK = ThreadPoolExecutor(1, "huge")
# Parsing or encoding one holds the GIL throughout. Without a pause after it, a small request waits for all.
_PAUSE_SECONDS = 0.04


async def run_sized(size: int, work: Callable[[], T], *, is_light: bool = False) -> T:
    """Parsing, encoding and hashing are light: a byte costs them a fraction of what counting it does."""
    if size <= (_LIGHT_INLINE_BYTES if is_light else _INLINE_BYTES):
        return work()
    threads = _HUGE_WORK if size > _HUGE_BYTES else None
    running = asyncio.get_running_loop().run_in_executor(threads, copy_context().run, work)
    if threads:
        threads.submit(time.sleep, _PAUSE_SECONDS)
    return await running
