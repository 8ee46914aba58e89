"""One Postgres, Redis and API process serve most tests. Each test has its own session."""

import gc

import asyncpg
import pytest
from xdist.scheduler import LoadScopeScheduling

from app.services import Services
from app.settings import Settings
from app.storage.migrate import migrate
from tests.support.provider import ScriptedProvider
from tests.support.servers import Servers, run_sql
from tests.support.sessions import SessionClient, http_client


class ByFolder(LoadScopeScheduling):
    """The tests of one folder run in one process, so that their browser or servers start once."""

    def _split_scope(self, nodeid):
        return nodeid.split("/")[1]


def pytest_xdist_make_scheduler(config, log):
    return ByFolder(config, log)


def pytest_collection():
    gc.disable()


def pytest_collection_finish():
    """Else each full collection walks all that was imported."""
    gc.freeze()
    gc.enable()


@pytest.fixture(scope="session")
def servers():
    with Servers() as running:
        run_sql(running.postgres.url, "ALTER SYSTEM SET fsync = off")
        run_sql(running.postgres.url, "SELECT pg_reload_conf()")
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


@pytest.fixture
def worker(servers, env, database_url):
    """For this test's jobs alone: indexing what other tests store would take minutes."""
    run_sql(database_url, "DELETE FROM jobs")
    beat, running = servers.beat(env), servers.worker(env)
    yield running
    beat.kill()
    running.kill()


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
