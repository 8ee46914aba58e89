"""These tests have a database of their own, where no worker runs unless a test runs its jobs."""

from functools import cache

import pytest

from app.services import Services
from app.settings import Settings
from app.storage.migrate import migrate
from tests.support.chats import Chat
from tests.support.upstream import ScriptedUpstream


@cache
def _unattended_database(servers):
    url = servers.create_database()
    migrate(url)
    return url


@pytest.fixture(scope="session")
def summary_upstream():
    with ScriptedUpstream() as upstream:
        yield upstream


@pytest.fixture(scope="session")
def unattended_settings(servers, summary_upstream):
    return Settings(
        database_url=_unattended_database(servers),
        redis_url=servers.redis.url,
        upstream_url=summary_upstream.url,
        _env_file=None,
    )


@pytest.fixture(scope="session")
async def unattended(unattended_settings):
    services = Services(unattended_settings)
    assert await services.embeddings.wait_ready(300)
    yield services
    await services.close()


@pytest.fixture
def chat(unattended):
    return Chat(unattended)
