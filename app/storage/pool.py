"""Lends out connections. asyncpg's own pool spends a task and three timers on each loan."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import monotonic
from typing import TYPE_CHECKING, TypeAlias

import asyncpg

if TYPE_CHECKING:
    Connection: TypeAlias = asyncpg.Connection[asyncpg.Record]
else:
    Connection = asyncpg.Connection

_CLOSE_SECONDS = 5


class Pool:
    """`idle_seconds` is how long an unused connection is trusted: a firewall may drop one without a word."""

    def __init__(
        self, connect: Callable[[], Awaitable[Connection]], size: int, idle_seconds: float = 300
    ) -> None:
        self._connect = connect
        self._idle_seconds = idle_seconds
        self._places = asyncio.Semaphore(size)
        self._idle: deque[tuple[Connection, float]] = deque()  # the most recently used comes last
        self._is_closed = False

    async def acquire(self, wait_seconds: float) -> Connection:
        """Raises `TimeoutError` if waiting and connecting take longer than that."""
        if self._places.locked():
            started = monotonic()
            async with asyncio.timeout(wait_seconds):
                await self._places.acquire()
            wait_seconds -= monotonic() - started
        else:
            await self._places.acquire()
        if connection := self._take_idle():
            return connection
        try:
            async with asyncio.timeout(wait_seconds):
                return await self._connect()
        except BaseException:
            self._places.release()
            raise

    def release(self, connection: Connection) -> None:
        """For a connection whose last statement has been answered."""
        if self._is_closed or connection.is_closed() or connection.is_in_transaction():
            connection.terminate()
        else:
            self._idle.append((connection, monotonic()))
        self._places.release()

    async def discard(self, connection: Connection) -> None:
        """For one that may be in the middle of a statement. Closing waits for Postgres to cancel that."""
        try:
            await _close(connection)
        finally:
            self._places.release()

    async def close(self) -> None:
        """Connections that are still lent out are closed as they come back."""
        self._is_closed = True
        idle, self._idle = self._idle, deque()
        await asyncio.gather(*(_close(connection) for connection, _ in idle))

    def _take_idle(self) -> Connection | None:
        trusted_since = monotonic() - self._idle_seconds
        while self._idle and self._idle[0][1] < trusted_since:
            self._idle.popleft()[0].terminate()
        while self._idle:
            connection, _ = self._idle.pop()
            if not connection.is_closed():
                return connection
            connection.terminate()
        return None


async def _close(connection: Connection) -> None:
    try:
        with suppress(OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError):
            async with asyncio.timeout(_CLOSE_SECONDS):
                await connection.close()
    finally:
        connection.terminate()
