"""Real Postgres, Redis and Antiecho processes for tests. All of them end when the test process does."""

import asyncio
import os
import shutil
import socket
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from uuid import uuid4

import asyncpg
import httpx2
import pytest

from app.local.postgres import Postgres
from app.local.process import Child, antiecho_command, wait_until
from app.local.valkey import Valkey

START_SECONDS = 90


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def skip_unless_ci(reason):
    if os.environ.get("CI") == "true":
        pytest.fail(f"{reason}, and CI must run this test.")
    pytest.skip(reason)


def require_program(name):
    """The program's path. Without it the test is skipped, except in CI."""
    found = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    return Path(found) if found else skip_unless_ci(f"{name} is not installed")


def clean_env(**extra):
    """This process's environment, without the developer's own Antiecho settings."""
    dropped = ("ANTIECHO_", "OTEL_", "PROMETHEUS_", "PYTHONDONTWRITEBYTECODE")  # the last slows every start
    kept = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
    return kept | {name: str(value) for name, value in extra.items()}


def run_sql(url, statement):
    """Returns the first value. Has a loop of its own, so that both sync and async tests can call it."""

    async def run():
        connection = await asyncpg.connect(url, timeout=30)
        try:
            return await connection.fetchval(statement, timeout=60)
        finally:
            await connection.close()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, run()).result()


class Api(Child):
    """Any process that serves HTTP."""

    url: str

    def is_ready(self, path="/readyz"):
        try:
            return httpx2.get(self.url + path, timeout=5, trust_env=False, verify=False).status_code == 200
        except httpx2.TransportError:
            return False

    def wait_ready(self, path="/readyz"):
        settled = wait_until(lambda: not self.running or self.is_ready(path), START_SECONDS, interval=0.1)
        assert settled and self.running, f"{self.name} did not become ready:\n{self.log()[-4000:]}"
        return self


class Servers:
    """`with Servers() as servers:` starts Postgres and Redis in a temporary folder, and ends everything."""

    def __init__(self, redis_binary=None):
        self.folder = Path(tempfile.mkdtemp(prefix="antiecho-test-"))
        self.postgres = Postgres(self.folder / "postgres")
        self.redis = Valkey(self.folder / "redis", redis_binary)
        self._cleanup = ExitStack()

    def __enter__(self):
        with ExitStack() as cleanup:
            cleanup.callback(shutil.rmtree, self.folder, ignore_errors=True)
            for server in (self.postgres, self.redis):
                cleanup.callback(server.close)
                server.start()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def create_database(self):
        """The URL of a new, empty database. It is not migrated."""
        name = f"test_{uuid4().hex}"
        run_sql(self.postgres.url, f"CREATE DATABASE {name}")
        return self.postgres.url_of(name)

    def env(self, database_url, **extra):
        """What a process needs to use these servers. `extra` holds whole variable names."""
        return {"ANTIECHO_DATABASE_URL": database_url, "ANTIECHO_REDIS_URL": self.redis.url} | extra

    def api(self, env, *arguments, wait=True, port=None):
        port = port or free_port()
        api = self._start(Api, env, "api", "--port", str(port), *arguments)
        api.url = f"http://127.0.0.1:{port}"
        return api.wait_ready() if wait else api

    def worker(self, env):
        return self._start(Child, env, "worker")

    def beat(self, env):
        return self._start(Child, env, "beat")

    def _start(self, kind, env, role, *arguments):
        log_path = self.folder / f"{role}-{uuid4().hex[:8]}.log"
        environment = clean_env(**{"TMPDIR": self.folder, **env})
        child = kind(role, antiecho_command(role, *arguments), environment, log_path, cwd=self.folder)
        self._cleanup.callback(child.kill)
        child.start()
        return child
