"""The servers that one run measures. They share one Postgres with fsync on, and end with the run."""

import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

import aiohttp
import asyncpg

from app.local.process import Child
from app.storage.migrate import migrate
from benchmarks.speed.client import Session
from benchmarks.speed.corpus import Corpus
from tests.support.servers import Api, Servers, clean_env, free_port
from tests.support.sessions import eventually
from tests.support.upstream import ScriptedUpstream

_CATCH_UP_SECONDS = 3600


@dataclass
class Rig:
    servers: Servers
    upstream: ScriptedUpstream
    http: aiohttp.ClientSession
    corpus: Corpus
    database_url: str
    sql: "asyncpg.Connection[asyncpg.Record]"
    floor: Api

    @property
    def env(self) -> dict[str, str]:
        env: dict[str, str] = self.servers.env(self.database_url, ANTIECHO_UPSTREAM_URL=self.upstream.url)
        return env

    def session(self, api: Api, session_id: str | None = None) -> Session:
        return Session(self.http, api.url, session_id)

    async def caught_up(self) -> None:
        async def is_idle() -> bool:
            return not await self.sql.fetchval("SELECT count(*) FROM jobs")

        await eventually(is_idle, _CATCH_UP_SECONDS)

    @asynccontextmanager
    async def api(self) -> AsyncIterator[Api]:
        """A new process for each measure, so that no cache has seen its text."""
        api = self.servers.api(self.env)

        async def has_model() -> bool:
            async with self.http.get(api.url + "/readyz") as response:
                return bool((await response.json())["embeddings"])

        try:
            await eventually(has_model)
            yield api
        finally:
            api.stop()

    @asynccontextmanager
    async def workers(self, api: Api) -> AsyncIterator[Child]:
        """Yields once the worker has loaded its model and done all older work."""
        worker, beat = self.servers.worker(self.env), self.servers.beat(self.env)
        try:
            probe = self.session(api)
            await probe.record(self.corpus.filler[0])
            await self.caught_up()
            yield worker
        finally:
            beat.stop()
            worker.stop()


@contextmanager
def started(servers: Servers) -> Iterator[tuple[str, Api]]:
    """A migrated database, and the floor."""
    database_url = servers.create_database()
    migrate(database_url)
    port = str(free_port())
    command = [
        sys.executable,
        "-m",
        "uvicorn",
        "benchmarks.speed.floor:app",
        "--port",
        port,
        "--no-access-log",
    ]
    floor = Api(
        "floor",
        command,
        clean_env(FLOOR_DATABASE_URL=servers.create_database()),
        servers.folder / "floor.log",
    )
    floor.url = f"http://127.0.0.1:{port}"
    floor.start()
    try:
        yield database_url, floor.wait_ready()
    finally:
        floor.stop()
