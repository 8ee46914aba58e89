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

_CATCH_UP_SECONDS = 3600


@dataclass
class Rig:
    servers: Servers
    http: aiohttp.ClientSession
    corpus: Corpus
    database_url: str
    sql: "asyncpg.Connection[asyncpg.Record]"
    floor: Api

    @property
    def env(self) -> dict[str, str]:
        env: dict[str, str] = self.servers.env(self.database_url)
        return env

    def session(self, api: Api, session_id: str | None = None) -> Session:
        return Session(self.http, api.url, session_id)

    async def caught_up(self) -> None:
        async def is_idle() -> bool:
            return not await self.sql.fetchval("SELECT count(*) FROM jobs")

        await eventually(is_idle, _CATCH_UP_SECONDS)

    @asynccontextmanager
    async def api(self, **env: str) -> AsyncIterator[Api]:
        """A new process for each measure, so that no cache has seen its text."""
        api = self.servers.api(self.env | env)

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
    command = uvicorn_command("floor")
    with serving(servers, "floor", command, "/readyz", FLOOR_DATABASE_URL=servers.create_database()) as floor:
        yield database_url, floor


def uvicorn_command(module: str) -> list[str]:
    options = ["--port={port}", "--no-access-log", "--timeout-keep-alive=600"]
    return [sys.executable, "-m", "uvicorn", f"benchmarks.speed.{module}:app", *options]


@contextmanager
def serving(servers: Servers, name: str, command: list[str], ready_path: str, **env: str) -> Iterator[Api]:
    """Any HTTP server, on a free port that takes the place of `{port}` in its command."""
    port = str(free_port())
    command = [part.replace("{port}", port) for part in command]
    server = Api(name, command, clean_env(**env), servers.folder / f"{name}.log")
    server.url = f"http://127.0.0.1:{port}"
    server.start()
    try:
        yield server.wait_ready(ready_path)
    finally:
        server.stop()
