"""Brings a database to the current schema."""

import asyncio
from pathlib import Path
from uuid import uuid4

import asyncpg
import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine

from app.errors import SetupError, StorageUnavailable
from app.settings import Settings
from app.storage.addresses import CONNECT_SECONDS, asyncpg_dsn, cannot_connect
from app.storage.database import Database, run_once
from app.storage.watchdog import CONNECTION_ERRORS

_MIGRATION_LOCK = 0x616E746965636F
_PACKAGE = Path(__file__).parents[1]


def migrate(database_url: str) -> None:
    """One transaction under an advisory lock, so two runs at once are safe, behind a pooler too."""
    asyncio.run(_migrate(database_url))


def check_pgvector(settings: Settings) -> None:
    """For the embedded Postgres, whose pgvector kills the server on a processor that it was not built for."""

    async def send_a_vector(database: Database) -> None:
        await database.ping()
        try:
            await database.fetchval("SELECT $1::vector(384)", [0.5] * 384)
        except StorageUnavailable:
            raise SetupError(
                "The embedded pgvector does not run on this processor (on x86-64 it needs AVX2 and BMI2). "
                "Set ANTIECHO_DATABASE_URL to a Postgres of your own."
            ) from None

    run_once(settings, send_a_vector)


def engine_for(database_url: str) -> AsyncEngine:
    dsn = asyncpg_dsn(database_url)

    async def connect() -> object:
        try:
            return await asyncpg.connect(dsn, timeout=CONNECT_SECONDS, statement_cache_size=0)
        except (*CONNECTION_ERRORS, ValueError) as error:
            raise cannot_connect(database_url, error) from None

    def adapt() -> object:
        return engine.sync_engine.dialect.loaded_dbapi.connect(
            async_creator_fn=connect, prepared_statement_name_func=lambda: f"antiecho_{uuid4().hex}"
        )

    engine = create_async_engine("postgresql+asyncpg://", creator=adapt, poolclass=sa.NullPool)
    return engine


async def _migrate(database_url: str) -> None:
    async with engine_for(database_url).begin() as connection:
        await connection.run_sync(_upgrade)


def _upgrade(connection: sa.Connection) -> None:
    connection.execute(sa.select(sa.func.pg_advisory_xact_lock(sa.literal(_MIGRATION_LOCK, sa.BigInteger))))
    # Beside a running release, give up rather than queue every request behind a table lock.
    connection.exec_driver_sql("SET LOCAL lock_timeout = '10s'")
    _require_pgvector(connection)
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_scripts()).replace("%", "%%"))
    try:
        command.upgrade(config, "head")
    except CommandError as error:
        raise SetupError(
            f"The database is from a newer Antiecho or from another program ({error}). "
            "Upgrade Antiecho, or give it a database of its own."
        ) from None
    except sa.exc.DBAPIError as error:
        raise SetupError(f"The migration failed and changed nothing: {_cause(error)}") from None


def _require_pgvector(connection: sa.Connection) -> None:
    try:
        connection.exec_driver_sql("CREATE EXTENSION IF NOT EXISTS vector")
    except sa.exc.DBAPIError as error:
        raise SetupError(
            f"The database has no pgvector ({_cause(error)}). Install pgvector on the server, "
            "and run CREATE EXTENSION vector as a superuser."
        ) from None
    # Hosted services keep extensions in a schema of their own.
    connection.exec_driver_sql(
        "SELECT set_config('search_path', current_setting('search_path') || ','"
        " || extnamespace::regnamespace, true) FROM pg_extension WHERE extname = 'vector'"
    )


def _cause(error: sa.exc.DBAPIError) -> str:
    return str(error.orig.__cause__ if error.orig and error.orig.__cause__ else error.orig).splitlines()[0]


def _scripts() -> Path:
    """A wheel carries the scripts inside the package; a checkout has them beside it."""
    packaged = _PACKAGE / "_migrations"
    return packaged if packaged.is_dir() else _PACKAGE.parent / "migrations"
