"""Puts a session's writers in line, across processes, without holding a database connection.

Correctness never rests on it: Postgres refuses a writer whose view of the session is stale.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from hashlib import blake2b
from time import monotonic
from typing import Any

import structlog
from prometheus_client import Counter, Gauge, Histogram
from redis import RedisError
from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from app.history.sessions import SessionRef
from app.settings import Settings
from app.turns.errors import SessionBusy

_WAIT_SECONDS = 30
_REDIS_SECONDS = 0.5
_BREAKER_SECONDS = 2
_RELEASE = "if redis.call('get', KEYS[1]) == ARGV[1] then return redis.call('del', KEYS[1]) end return 0"
_UNREACHABLE = object()

_log = structlog.get_logger()
_WAITS = Histogram("antiecho_lock_wait_seconds", "Time spent waiting for a session's write lock.")
_UNLOCKED = Counter("antiecho_unlocked_writes", "Writes that went on under Postgres alone.")
_DEGRADED = Gauge("antiecho_degraded", "1 while Redis does not answer.", multiprocess_mode="mostrecent")


@dataclass(slots=True)
class _LocalLine:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    writers: int = 0


class MemoryLockService:
    def __init__(self, settings: Settings) -> None:
        # One retry replaces a connection that a restart of Redis has closed.
        self._redis = Redis.from_url(settings.required("redis_url"), retry=Retry(NoBackoff(), 1))
        self._ttl_ms = max(1, round(settings.lock_ttl_seconds * 1000))
        self._max_writers = settings.max_waiters_per_session + 1
        self._lines: dict[SessionRef, _LocalLine] = {}
        self._resting_until: float | None = None

    @asynccontextmanager
    async def hold(self, ref: SessionRef) -> AsyncIterator[None]:
        """Writers of one process queue in memory, so only the first of them polls Redis."""
        line = self._lines.setdefault(ref, _LocalLine())
        if line.writers >= self._max_writers:
            raise SessionBusy("Too many writes are queued for this session. Retry in a moment.")
        name, token = lock_name(ref), secrets.token_hex(16)
        line.writers += 1
        try:
            is_in_redis = await self._acquire(line.lock, name, token)
            try:
                yield
            finally:
                try:
                    if is_in_redis:
                        await self._ask(self._redis.eval(_RELEASE, 1, name, token))
                finally:
                    line.lock.release()
        finally:
            line.writers -= 1
            if not line.writers:
                del self._lines[ref]

    async def is_reachable(self) -> bool:
        return await self._ask(self._redis.ping()) is not _UNREACHABLE

    async def close(self) -> None:
        await self._redis.aclose()

    async def _acquire(self, local: asyncio.Lock, name: str, token: str) -> bool:
        started = monotonic()
        try:
            async with asyncio.timeout(_WAIT_SECONDS):
                await local.acquire()
                try:
                    return await self._acquire_in_redis(name, token)
                except BaseException:
                    local.release()
                    raise
        except TimeoutError:
            raise SessionBusy("Other writes kept this session locked. Retry in a moment.") from None
        finally:
            _WAITS.observe(monotonic() - started)

    async def _acquire_in_redis(self, name: str, token: str) -> bool:
        pause = 0.002
        while self._resting_until is None or monotonic() > self._resting_until:
            if await self._ask(self._redis.set(name, token, nx=True, px=self._ttl_ms)) is True:
                return True
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, 0.025)
        _UNLOCKED.inc()
        return False

    async def _ask(self, command: Awaitable[Any]) -> Any:
        """The circuit breaker: after a failure, writers leave Redis alone for a while."""
        try:
            async with asyncio.timeout(_REDIS_SECONDS):
                answer = await command
        except (RedisError, OSError) as error:
            if self._resting_until is None:
                _log.warning("redis_unreachable", cause=type(error).__name__, effect="using Postgres alone")
            self._resting_until = monotonic() + _BREAKER_SECONDS
            _DEGRADED.set(1)
            return _UNREACHABLE
        if self._resting_until is not None:
            self._resting_until = None
            _DEGRADED.set(0)
            _log.info("redis_reachable")
        return answer


def lock_name(ref: SessionRef) -> str:
    """A digest, since a session's id may be personal data."""
    return "antiecho:lock:" + blake2b("/".join(ref).encode(), digest_size=16).hexdigest()
