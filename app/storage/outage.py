"""Notices a database that has gone silent, for callers that can go on without it."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from app.errors import StorageUnavailable
from app.storage.database import Database

T = TypeVar("T")

_PATIENCE_SECONDS = 0.5
_PROBE_SECONDS = 1.5


async def unless_silent(database: Database, work: Awaitable[T]) -> T:
    """Slow work runs for as long as Postgres answers others. Otherwise it raises `StorageUnavailable`."""
    task = asyncio.ensure_future(work)
    try:
        while not (await asyncio.wait([task], timeout=_PATIENCE_SECONDS))[0]:
            if not await _answers(database) and not task.done():
                raise StorageUnavailable("The database does not answer. Retry with the same Idempotency-Key.")
        return task.result()
    finally:
        task.cancel()  # not awaited: that would wait for the database too


async def _answers(database: Database) -> bool:
    probe = asyncio.create_task(database.execute("SELECT 1"))
    await asyncio.wait([probe], timeout=_PROBE_SECONDS)
    return not probe.cancel() and probe.exception() is None
