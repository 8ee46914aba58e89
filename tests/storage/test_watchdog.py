import asyncio

import pytest

from app.errors import StorageUnavailable
from app.settings import Settings
from app.storage import watchdog
from app.storage.database import Database, within
from tests.support.proxy import Proxy

BACKEND = "SELECT pg_backend_pid()"


@pytest.fixture
async def proxy(database_url, monkeypatch):
    monkeypatch.setattr(watchdog, "_SLOW_SECONDS", 0.1)
    monkeypatch.setattr(watchdog, "_LOOK_SECONDS", 0.2)
    async with Proxy.before_postgres(database_url) as proxy:
        yield proxy


@pytest.fixture
async def database(proxy):
    database = Database(Settings(database_url=proxy.url, statement_timeout_seconds=3600, _env_file=None))
    yield database
    proxy.heal()
    await database.close()


async def test_a_swallowed_pool_costs_one_request(database, proxy):
    older = set(await asyncio.gather(*(database.fetchval(f"{BACKEND}, pg_sleep(0.05)") for _ in range(5))))
    proxy.swallow(new_ones=False)
    with pytest.raises(StorageUnavailable):
        await database.ping()
    assert not older & set(await asyncio.gather(*(database.fetchval(BACKEND) for _ in range(20))))


async def test_a_swallowed_transaction_gives_up_its_locks(database, proxy):
    with pytest.raises(StorageUnavailable):
        async with database.transaction() as connection:
            await connection.execute("SET idle_in_transaction_session_timeout = 0")
            await connection.execute("SELECT pg_advisory_xact_lock(19), pg_sleep(0.6)")
            proxy.swallow(new_ones=False)
            await connection.execute("SELECT 1")
    assert await database.execute("SELECT pg_advisory_xact_lock(19)") == "SELECT 1"


async def test_a_slow_statement_and_a_pause_between_statements_are_left_alone(database):
    async def pause():
        async with database.transaction() as connection:
            await asyncio.sleep(1)
            return await connection.fetchval("SELECT 2")

    assert await asyncio.gather(database.fetchval("SELECT 1, pg_sleep(1)"), pause()) == [1, 2]


async def test_a_deadline_does_not_wait_for_a_silent_server(database, proxy):
    await database.ping()
    proxy.swallow()
    with pytest.raises(StorageUnavailable, match="does not answer"):
        await within(0.05, database.ping())
