import asyncio

import pytest

from app.errors import StorageUnavailable
from app.settings import Settings
from app.storage import database as storage
from app.storage.database import Database
from tests.support.proxy import Proxy
from tests.support.sessions import eventually

BACKEND = "SELECT pg_backend_pid()"


@pytest.fixture
async def make_database(database_url):
    made = []

    def make(**settings):
        made.append(Database(Settings(database_url=database_url, pool_size=2, **settings, _env_file=None)))
        return made[-1]

    yield make
    for database in made:
        await database.close()


async def until_running(sql, query, count):
    async def has_count():
        running = "SELECT count(*) FROM pg_stat_activity WHERE query = $1 AND state = 'active'"
        return await sql.fetchval(running, query) == count

    await eventually(has_count, 30)


async def assert_is_whole(database):
    async with database.connection() as one, database.connection() as other:
        assert await one.fetchval(BACKEND) != await other.fetchval(BACKEND)


async def test_many_callers_share_the_pools_connections(make_database):
    database = make_database()
    assert len(set(await asyncio.gather(*(database.fetchval(BACKEND) for _ in range(50))))) == 2


async def test_cancelled_callers_stop_their_statements_and_free_their_places(make_database, sql):
    database, query = make_database(), "SELECT pg_sleep(600), 'cancelled'"
    callers = [asyncio.create_task(database.execute(query)) for _ in range(5)]
    await until_running(sql, query, 2)
    for caller in callers:
        caller.cancel()
    await asyncio.wait(callers)

    await until_running(sql, query, 0)
    await assert_is_whole(database)


async def test_a_statement_that_times_out_is_stopped(make_database, sql):
    database, query = make_database(statement_timeout_seconds=1), "SELECT pg_sleep(600), 'late'"
    with pytest.raises(StorageUnavailable):
        await database.execute(query)
    await until_running(sql, query, 0)
    await assert_is_whole(database)


async def test_a_connection_that_is_killed_in_use_is_an_outage_and_is_replaced(make_database):
    database = make_database()
    for _ in range(3):
        with pytest.raises(StorageUnavailable):
            await database.execute("SELECT pg_terminate_backend(pg_backend_pid())")
    await assert_is_whole(database)


async def test_a_connection_that_is_killed_while_idle_costs_no_request(make_database, sql):
    database = make_database()
    async with database.connection() as connection:
        killed = await connection.fetchval(BACKEND)
        noticed = asyncio.Event()
        connection.add_termination_listener(lambda _: noticed.set())
    await sql.execute("SELECT pg_terminate_backend($1)", killed)
    await asyncio.wait_for(noticed.wait(), 30)
    assert await database.fetchval(BACKEND) != killed


async def test_an_open_transaction_is_never_handed_on(make_database):
    database = make_database()
    async with database.connection() as connection:
        await connection.execute("BEGIN")
    async with database.connection() as connection:
        assert not connection.is_in_transaction()


async def test_failed_attempts_to_connect_free_their_places(tmp_path):
    url = f"postgresql://nobody@/nothing?host={tmp_path}"
    database = Database(Settings(database_url=url, pool_size=2, _env_file=None))
    for _ in range(3):
        with pytest.raises(StorageUnavailable, match="not available"):
            await database.fetchval("SELECT 1")


async def test_a_connection_that_has_been_idle_too_long_is_closed(make_database, monkeypatch):
    monkeypatch.setattr(storage, "_IDLE_SECONDS", 0.01)
    database, closed = make_database(), asyncio.Event()
    async with database.connection() as connection:
        old = await connection.fetchval(BACKEND)
        connection.add_termination_listener(lambda _: closed.set())
    await asyncio.wait_for(closed.wait(), 30)
    assert await database.fetchval(BACKEND) != old


async def test_a_connection_that_is_killed_inside_a_transaction_is_an_outage(make_database):
    database = make_database()
    with pytest.raises(StorageUnavailable):
        async with database.transaction() as connection:
            await connection.execute("SELECT pg_terminate_backend(pg_backend_pid())")
    await assert_is_whole(database)


async def test_after_an_outage_no_older_connection_is_lent(make_database):
    database = make_database()
    async with database.connection() as one, database.connection() as other:
        older = {await one.fetchval(BACKEND), await other.fetchval(BACKEND)}
    with pytest.raises(StorageUnavailable):
        await database.execute("SELECT pg_terminate_backend(pg_backend_pid())")
    newer = set(await asyncio.gather(*(database.fetchval(BACKEND) for _ in range(20))))
    assert (len(newer), newer & older) == (2, set())


async def test_a_loan_sends_no_query_of_its_own(make_database, sql):
    backend = await make_database().fetchval(BACKEND)
    assert await sql.fetchval("SELECT query FROM pg_stat_activity WHERE pid = $1", backend) == BACKEND


async def test_a_connection_that_falls_silent_while_it_is_set_up_is_dropped(database_url, monkeypatch):
    async def silently(connection, **options):
        proxy.swallow()
        await register_vector(connection, **options)

    register_vector = storage.register_vector
    monkeypatch.setattr(storage, "register_vector", silently)
    async with Proxy.before_postgres(database_url) as proxy:
        settings = {"pool_wait_seconds": 1, "statement_timeout_seconds": 3600}
        database = Database(Settings(database_url=proxy.url, **settings, _env_file=None))
        asking = asyncio.create_task(database.ping())
        assert (await asyncio.wait([asking], timeout=60))[0]
        assert isinstance(asking.exception(), StorageUnavailable)
        await database.close()
