from concurrent.futures import ThreadPoolExecutor

import asyncpg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from app.errors import SetupError, StorageUnavailable
from app.settings import Settings
from app.storage.database import Database
from app.storage.migrate import engine_for, migrate
from app.storage.tables import metadata
from tests.support.servers import run_sql


async def test_the_migrations_build_the_declared_schema(database_url):
    def differences(connection):
        context = MigrationContext.configure(connection, opts={"compare_server_default": True})
        return compare_metadata(context, metadata)

    async with engine_for(database_url).connect() as connection:
        assert await connection.run_sync(differences) == []


async def test_postgres_itself_refuses_a_second_open_turn_and_a_reused_number(session, sql):
    done = await session.record("a", "b")
    await session.open("c")
    for change, constraint in [
        ("status = 'PROCESSING', on_path = false", "one_open_turn_per_thread"),
        ("turn_number = 2", "one_turn_per_number"),
    ]:
        with pytest.raises(asyncpg.UniqueViolationError, match=constraint):
            await sql.execute(f"UPDATE conversation_turns SET {change} WHERE id = $1", done["id"])


async def test_an_unmigrated_database_says_what_to_run(servers):
    database = Database(Settings(database_url=servers.create_database(), _env_file=None))
    with pytest.raises(StorageUnavailable, match="antiecho migrate"):
        await database.execute("SELECT 1")
    await database.close()


def test_a_database_from_a_newer_release_is_left_alone(servers):
    url = servers.create_database()
    run_sql(url, "CREATE TABLE alembic_version AS SELECT '9999'::varchar(32) AS version_num")
    with ThreadPoolExecutor(1) as thread, pytest.raises(SetupError, match="newer"):
        thread.submit(migrate, url).result()
