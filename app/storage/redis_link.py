"""Redis behind a short timeout and a circuit breaker, for callers that can go on without it."""

import asyncio
from collections.abc import Awaitable
from time import monotonic
from typing import Any

import structlog
from redis import RedisError
from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from app.settings import Settings

UNREACHABLE = object()

_ANSWER_SECONDS = 0.5
_REST_SECONDS = 2
_MOST_CONNECTIONS = 1000

_log = structlog.get_logger()


class RedisLink:
    def __init__(self, settings: Settings) -> None:
        # One retry replaces a connection that a restart of Redis has closed.
        self.client = Redis.from_url(
            settings.required("redis_url"),
            retry=Retry(NoBackoff(), 1),
            socket_timeout=None,  # `ask` has the timeout, and the library's own costs a task for each command
            max_connections=_MOST_CONNECTIONS,
        )
        self._resting_until: float | None = None

    @property
    def is_resting(self) -> bool:
        """After a failure, callers leave Redis alone for a while."""
        return self._resting_until is not None and monotonic() <= self._resting_until

    async def ask(self, command: Awaitable[Any]) -> Any:
        """The answer to a command of `client`, or UNREACHABLE."""
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                answer = await command
        except (RedisError, OSError) as error:
            if self._resting_until is None:
                _log.warning("redis_unreachable", cause=type(error).__name__, effect="using Postgres alone")
            self._resting_until = monotonic() + _REST_SECONDS
            return UNREACHABLE
        if self._resting_until is not None:
            self._resting_until = None
            _log.info("redis_reachable")
        return answer

    async def is_reachable(self) -> bool:
        return await self.ask(self.client.ping()) is not UNREACHABLE

    async def close(self) -> None:
        await self.client.aclose()
