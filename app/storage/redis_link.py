"""Redis behind a short timeout and a circuit breaker, for callers that can go on without it."""

import asyncio
from time import monotonic
from typing import Any, NamedTuple

import structlog
from hiredis import pack_command
from redis import ConnectionError as RedisConnectionError
from redis import RedisError
from redis.asyncio import ConnectionPool

from app.settings import Settings

UNREACHABLE = object()

_ANSWER_SECONDS = 0.5
_REST_SECONDS = 2

_log = structlog.get_logger()


class _Queued(NamedTuple):
    command: tuple[str | int, ...]
    answer: asyncio.Future[Any]


class RedisLink:
    """One connection. Commands run in the order given, and those given meanwhile share a round trip.

    That takes a fraction of the CPU time of the library's client, which borrows a connection for each.
    """

    def __init__(self, settings: Settings) -> None:
        # `_send_queued` has the timeout, and the library's own costs a task for each write.
        pool = ConnectionPool.from_url(settings.required("redis_url"), socket_timeout=None)
        self._connection = pool.connection_class(**pool.connection_kwargs)
        self._queued: list[_Queued] = []
        self._sender: asyncio.Task[None] | None = None
        self._resting_until: float | None = None

    @property
    def is_resting(self) -> bool:
        """After a failure, callers leave Redis alone for a while."""
        return self._resting_until is not None and monotonic() <= self._resting_until

    def ask(self, *command: str | int) -> asyncio.Future[Any]:
        """The answer, or UNREACHABLE. The command is sent whether or not anyone waits for that."""
        answer = asyncio.get_running_loop().create_future()
        self._queued.append(_Queued(command, answer))
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._send_queued())
        return answer

    async def is_reachable(self) -> bool:
        return await self.ask("PING") is not UNREACHABLE

    async def close(self) -> None:
        if self._sender is not None:
            await asyncio.wait([self._sender])
        await self._connection.disconnect(nowait=True)

    async def _send_queued(self) -> None:
        while self._queued:
            batch, self._queued = self._queued, []
            try:
                async with asyncio.timeout(_ANSWER_SECONDS):
                    await self._exchange(batch)
                self._note_success()
            except (RedisError, OSError) as error:
                self._note_failure(error)
                await self._connection.disconnect(nowait=True)  # unread answers would go to later commands
            finally:
                for _, answer in batch:
                    if not answer.done():
                        answer.set_result(UNREACHABLE)

    async def _exchange(self, batch: list[_Queued]) -> None:
        try:
            await self._round_trip(batch)
        # Redis has restarted, or the connection was closed for being idle. On uvloop, an older redis-py
        # lets that through as a RuntimeError.
        except (RedisConnectionError, RuntimeError):
            await self._connection.disconnect(nowait=True)
            await self._round_trip(batch)

    async def _round_trip(self, batch: list[_Queued]) -> None:
        packed = [pack_command(queued.command) for queued in batch]  # type: ignore[arg-type]
        await self._connection.send_packed_command(b"".join(packed))
        for _, answer in batch:
            result = await self._connection.read_response()
            if not answer.done():
                answer.set_result(result)

    def _note_success(self) -> None:
        if self._resting_until is not None:
            self._resting_until = None
            _log.info("redis_reachable")

    def _note_failure(self, error: Exception) -> None:
        if self._resting_until is None:
            _log.warning("redis_unreachable", cause=type(error).__name__, effect="using Postgres alone")
        self._resting_until = monotonic() + _REST_SECONDS
