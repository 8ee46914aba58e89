"""Queries from code that has no event loop, such as a command."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from app.errors import SetupError, StorageUnavailable
from app.settings import Settings
from app.storage.database import Database

T = TypeVar("T")


def run_once(settings: Settings, work: Callable[[Database], Awaitable[T]]) -> T:
    async def run() -> T:
        database = Database(settings)
        try:
            return await work(database)
        except StorageUnavailable as error:
            cause = error.detail.partition(" Retry ")[0]  # the advice is meant for HTTP callers
            raise SetupError(f"{cause} Check ANTIECHO_DATABASE_URL.") from None
        finally:
            await database.close()

    return asyncio.run(run())
