"""Puts a session's writers in line, across processes, without holding a database connection.

Correctness never rests on it: Postgres refuses a writer whose view of the session is stale.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass, field
from hashlib import blake2b
from time import monotonic

from prometheus_client import Counter, Histogram

from app.history.sessions import SessionRef
from app.settings import Settings
from app.storage.redis_link import UNREACHABLE, RedisLink
from app.turns.errors import SessionBusy

_WAIT_SECONDS = 30
_RELEASE = "if redis.call('get', KEYS[1]) == ARGV[1] then return redis.call('del', KEYS[1]) end return 0"

_WAITS = Histogram("antiecho_lock_wait_seconds", "Time spent waiting for a session's write lock.")
_UNLOCKED = Counter("antiecho_unlocked_writes", "Writes that went on under Postgres alone.")


@dataclass(slots=True)
class _LocalLine:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    writers: int = 0

    async def wait_until_first(self) -> None:
        async with asyncio.timeout(_WAIT_SECONDS) if self.writers > 1 else nullcontext():
            await self.lock.acquire()


class MemoryLockService:
    def __init__(self, settings: Settings, redis: RedisLink) -> None:
        self._redis = redis
        self._ttl_ms = max(1, round(settings.lock_ttl_seconds * 1000))
        self._max_writers = settings.max_waiters_per_session + 1
        self._lines: dict[SessionRef, _LocalLine] = {}

    @asynccontextmanager
    async def hold(self, ref: SessionRef) -> AsyncIterator[None]:
        """Writers of one process queue in memory, so only the first of them polls Redis."""
        line = self._lines.setdefault(ref, _LocalLine())
        if line.writers >= self._max_writers:
            raise SessionBusy("Too many writes are queued for this session. Retry in a moment.")
        name, token, started = lock_name(ref), secrets.token_hex(16), monotonic()
        is_first = uses_redis = False
        line.writers += 1
        try:
            try:
                await line.wait_until_first()
                is_first, uses_redis = True, not self._redis.is_resting
                await self._acquire_in_redis(name, token, started + _WAIT_SECONDS)
            except TimeoutError:
                raise SessionBusy("Other writes kept this session locked. Retry in a moment.") from None
            finally:
                _WAITS.observe(monotonic() - started)
            yield
        finally:
            # Also if the answer to SET never came. It needs no waiting: this process's next SET follows it.
            if uses_redis:
                self._redis.ask("EVAL", _RELEASE, 1, name, token)
            if is_first:
                line.lock.release()
            line.writers -= 1
            if not line.writers:
                del self._lines[ref]

    async def _acquire_in_redis(self, name: str, token: str, deadline: float) -> None:
        pause = 0.002
        while not self._redis.is_resting:
            answer = await self._redis.ask("SET", name, token, "NX", "PX", self._ttl_ms)
            if answer is UNREACHABLE:
                break
            if answer is not None:
                return
            if monotonic() > deadline:
                raise TimeoutError
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, 0.025)
        _UNLOCKED.inc()


def lock_name(ref: SessionRef) -> str:
    """A digest, since a session's id may be personal data."""
    return "antiecho:lock:" + blake2b("/".join(ref).encode(), digest_size=16).hexdigest()
