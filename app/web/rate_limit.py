"""A tenant's requests a minute, counted in Redis for all processes, or by each alone while Redis is away."""

import math
from time import monotonic

from starlette.types import ASGIApp, Receive, Scope, Send

from app.storage.redis_link import UNREACHABLE, RedisLink
from app.storage.repositories.api_keys import digest_of
from app.web.errors import RateLimited

_WINDOW_SECONDS = 60
_COUNT = f"""
    local count = redis.call('incr', KEYS[1])
    if count == 1 then redis.call('expire', KEYS[1], {_WINDOW_SECONDS}) end
    return {{count, redis.call('pttl', KEYS[1])}}
"""


class RateLimit:
    """A tenant's minute starts with its first request."""

    def __init__(self, app: ASGIApp, redis: RedisLink, per_minute: int) -> None:
        self._app = app
        self._redis = redis
        self._per_minute = per_minute
        self._own_windows: dict[str, tuple[int, float]] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if caller := scope.get("state", {}).get("caller"):
            count, seconds_left = await self._count(caller.tenant)
            if count > self._per_minute:
                raise RateLimited(self._per_minute, max(1, math.ceil(seconds_left)))
        await self._app(scope, receive, send)

    async def _count(self, tenant: str) -> tuple[int, float]:
        now = monotonic()
        count, ends_at = self._own_windows.get(tenant, (0, now))
        count, ends_at = (count + 1, ends_at) if now < ends_at else (1, now + _WINDOW_SECONDS)
        self._own_windows[tenant] = count, ends_at
        if not self._redis.is_resting:
            name = "antiecho:rate:" + digest_of(tenant.encode()).hex()
            answer = await self._redis.ask("EVAL", _COUNT, 1, name)
            if answer is not UNREACHABLE:
                return answer[0], answer[1] / 1000
        return count, ends_at - now
