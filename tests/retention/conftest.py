"""A database of their own: these tests search all of its tables, and clean up all of its sessions."""

import asyncpg
import pytest

from app.services import Services
from app.settings import Settings
from app.storage.migrate import migrate
from tests.support.provider import ScriptedProvider
from tests.support.sessions import http_client


@pytest.fixture(scope="package")
def database_url(servers):
    url = servers.create_database()
    migrate(url)
    return url


@pytest.fixture(scope="package")
def upstream():
    with ScriptedProvider() as running:
        yield running


@pytest.fixture(scope="package")
def env(servers, database_url, upstream):
    """Redis gets another database too, so that this worker takes no other test's nudges."""
    return servers.env(
        database_url,
        ANTIECHO_REDIS_URL=f"{servers.redis.url}?db=5",
        ANTIECHO_SWEEP_SECONDS="0.5",
        ANTIECHO_UPSTREAM_URL=upstream.url,
        ANTIECHO_ANTHROPIC_URL=upstream.anthropic_url,
    )


@pytest.fixture(scope="package")
def processes(servers, env):
    running = [servers.api(env, wait=False), servers.worker(env), servers.beat(env)]
    running[0].wait_ready()
    yield running
    for process in running:
        process.kill()


@pytest.fixture(scope="package")
async def http(processes):
    async with http_client(processes[0].url) as client:
        yield client


@pytest.fixture(scope="package")
async def sql(database_url):
    connection = await asyncpg.connect(database_url)
    yield connection
    await connection.close()


@pytest.fixture(scope="package")
async def services(env, database_url):
    running = Services(
        Settings(database_url=database_url, redis_url=env["ANTIECHO_REDIS_URL"], _env_file=None)
    )
    yield running
    await running.close()
