"""A proxy between each process and each of Postgres and Redis. They all run in one thread of their own."""

import asyncio
import threading
from contextlib import AsyncExitStack

import uvloop

from tests.support.proxy import Proxy


class Network:
    def __enter__(self):
        self.to_postgres, self.to_redis = [], []
        self._proxies = AsyncExitStack()
        self._loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._run(self._proxies.aclose())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def connect(self, database_url, redis_url):
        """The settings with which one more process reaches the servers."""
        self.to_postgres.append(
            self._run(self._proxies.enter_async_context(Proxy.before_postgres(database_url)))
        )
        self.to_redis.append(self._run(self._proxies.enter_async_context(Proxy.before_redis(redis_url))))
        return {
            "ANTIECHO_DATABASE_URL": self.to_postgres[-1].url,
            "ANTIECHO_REDIS_URL": self.to_redis[-1].url,
        }

    @property
    def proxies(self):
        return self.to_postgres + self.to_redis

    def swallow(self, proxies, *, new_ones):
        """A swallowed connection is never reset: its process has to find out by itself."""
        self._each(proxies, lambda proxy: proxy.swallow(new_ones=new_ones))

    def delay(self, proxies, seconds):
        self._each(proxies, lambda proxy: setattr(proxy, "delay", seconds))

    def reap(self):
        self._each(self.proxies, Proxy.reap)

    def _each(self, proxies, change):
        async def apply():
            for proxy in proxies:
                change(proxy)

        self._run(apply())

    def _run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()
