"""One Postgres, Redis, API process, worker and beat serve most tests. Each test has its own session."""

import asyncpg
import pytest

from app.services import Services
from app.settings import Settings
from app.storage.migrate import migrate
from tests.support.provider import ScriptedProvider
from tests.support.servers import Servers
from tests.support.sessions import SessionClient, http_client


@pytest.fixture(scope="session")
def servers():
    with Servers() as running:
        yield running


@pytest.fixture(scope="session")
def database_url(servers):
    url = servers.create_database()
    migrate(url)
    return url


@pytest.fixture(scope="session")
def upstream():
    with ScriptedProvider() as running:
        yield running


@pytest.fixture(scope="session")
def env(servers, database_url, upstream):
    return servers.env(
        database_url,
        ANTIECHO_SWEEP_SECONDS="1",
        ANTIECHO_UPSTREAM_URL=upstream.url,
        ANTIECHO_ANTHROPIC_URL=upstream.anthropic_url,
    )


@pytest.fixture(scope="session")
def api(servers, env):
    return servers.api(env)


@pytest.fixture(scope="session")
def second_api(servers, env):
    """Another process on the same database and Redis."""
    return servers.api(env)


@pytest.fixture(scope="session")
def worker(servers, env):
    """Once a test has asked for it, it runs for the rest of the tests."""
    servers.beat(env)
    return servers.worker(env)


@pytest.fixture(scope="session")
async def http(api):
    async with http_client(api.url) as client:
        yield client


@pytest.fixture(scope="session")
async def second_http(second_api):
    async with http_client(second_api.url) as client:
        yield client


@pytest.fixture
def session(http):
    return SessionClient(http)


@pytest.fixture
def other(http):
    return SessionClient(http)


@pytest.fixture(scope="session")
async def sql(database_url):
    connection = await asyncpg.connect(database_url)
    yield connection
    await connection.close()


@pytest.fixture(scope="session")
async def services(servers, database_url):
    """The services inside the test process, on the shared database."""
    running = Services(Settings(database_url=database_url, redis_url=servers.redis.url, _env_file=None))
    yield running
    await running.close()
