"""The connection pool, and the one place where a failing database becomes `StorageUnavailable`."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any, TypeAlias

import asyncpg
from pgvector.asyncpg import register_vector

from app.errors import StorageUnavailable
from app.settings import Settings
from app.storage.digests import Digests
from app.storage.dsn import asyncpg_dsn

if TYPE_CHECKING:
    Connection: TypeAlias = asyncpg.pool.PoolConnectionProxy[asyncpg.Record]
else:
    Connection = asyncpg.pool.PoolConnectionProxy

CONNECT_SECONDS = 5
OUTAGES = (
    OSError,
    asyncpg.PostgresConnectionError,
    asyncpg.InvalidAuthorizationSpecificationError,
    asyncpg.InvalidCatalogNameError,
    asyncpg.InsufficientResourcesError,
    asyncpg.OperatorInterventionError,
    asyncpg.TransactionRollbackError,
    asyncpg.ReadOnlySQLTransactionError,
    asyncpg.IdleInTransactionSessionTimeoutError,
)
# A process that stalls inside a transaction must not hold a session's row for ever.
_SESSION_SETTINGS = """
    SET jit = off;
    SET idle_in_transaction_session_timeout = '30s';
"""


class Database:
    """Connects on first use, so a process starts, and reports itself unready, while Postgres is away."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._dsn = asyncpg_dsn(settings.required("database_url"))
        self._pool: asyncpg.Pool[asyncpg.Record] | None = None
        self._opening = asyncio.Lock()
        self._digests: Digests | None = None
        self._behind_pooler = False

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Connection]:
        pool, connection = await self._acquire()
        try:
            yield connection
        except OUTAGES as error:
            raise _unavailable(error) from error
        except (asyncpg.InterfaceError, asyncpg.InternalClientError) as error:
            if _is_usable(connection):
                raise
            raise _unavailable(error) from error
        finally:
            with suppress(*OUTAGES):
                await pool.release(connection, timeout=CONNECT_SECONDS)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Connection]:
        async with self.connection() as connection, connection.transaction():
            yield connection

    async def fetch(self, query: str, *args: Any) -> list[asyncpg.Record]:
        async with self.connection() as connection:
            return await connection.fetch(query, *args)

    async def fetchrow(self, query: str, *args: Any) -> asyncpg.Record | None:
        async with self.connection() as connection:
            return await connection.fetchrow(query, *args)

    async def fetchval(self, query: str, *args: Any) -> Any:
        async with self.connection() as connection:
            return await connection.fetchval(query, *args)

    async def execute(self, query: str, *args: Any) -> str:
        async with self.connection() as connection:
            return await connection.execute(query, *args)

    async def digests(self) -> Digests:
        if self._digests is None:
            self._digests = Digests(await self.fetchval("SELECT value FROM secrets WHERE name = 'digests'"))
        return self._digests

    async def close(self) -> None:
        pool, self._pool = self._pool, None
        if pool is not None:
            with suppress(TimeoutError):
                await asyncio.wait_for(pool.close(), CONNECT_SECONDS)

    async def _acquire(self) -> tuple["asyncpg.Pool[asyncpg.Record]", Connection]:
        try:
            async with asyncio.timeout(self._settings.pool_wait_seconds):
                pool = self._pool or await self._open()
                return pool, await pool.acquire()
        except TimeoutError:
            raise StorageUnavailable(
                "No database connection came free in time. Retry with the same Idempotency-Key; "
                "if it keeps happening, check Postgres or raise ANTIECHO_POOL_SIZE."
            ) from None
        except (*OUTAGES, asyncpg.InterfaceError) as error:
            raise _unavailable(error) from error

    async def _open(self) -> "asyncpg.Pool[asyncpg.Record]":
        async with self._opening:
            if self._pool is None:
                self._behind_pooler = await _is_behind_pooler(self._dsn)
                self._pool = await asyncpg.create_pool(
                    self._dsn,
                    min_size=0,
                    max_size=self._settings.pool_size,
                    timeout=CONNECT_SECONDS,
                    command_timeout=self._settings.statement_timeout_seconds,
                    statement_cache_size=0 if self._behind_pooler else 256,
                    max_cached_statement_lifetime=0,
                    init=self._set_up,
                    reset=_keep_session_state,
                )
            return self._pool

    async def _set_up(self, connection: "asyncpg.Connection[asyncpg.Record]") -> None:
        vector_schema = await connection.fetchval(
            "SELECT extnamespace::regnamespace::text FROM pg_extension"
            " WHERE extname = 'vector' AND to_regclass('secrets') IS NOT NULL"
        )
        if vector_schema is None:
            raise StorageUnavailable("The database has no Antiecho tables yet. Run `antiecho migrate`.")
        await register_vector(connection, schema=vector_schema)
        await connection.set_type_codec("jsonb", encoder=json.dumps, decoder=json.loads, schema="pg_catalog")
        if not self._behind_pooler:
            await connection.execute(_SESSION_SETTINGS)


Executor: TypeAlias = Database | Connection


async def _is_behind_pooler(dsn: str) -> bool:
    """A pooler invents the process id that it announces. Prepared statements don't survive one."""
    connection = await asyncpg.connect(dsn, timeout=CONNECT_SECONDS, statement_cache_size=0)
    try:
        return bool(await connection.fetchval("SELECT pg_backend_pid()") != connection.get_server_pid())
    finally:
        await connection.close(timeout=CONNECT_SECONDS)


async def _keep_session_state(_: object) -> None:
    """asyncpg's own reset costs a round trip for each use, and nothing here leaves state behind."""


def _is_usable(connection: Connection) -> bool:
    try:
        return not connection.is_closed()
    except asyncpg.InterfaceError:
        return False


def _unavailable(error: BaseException) -> StorageUnavailable:
    return StorageUnavailable(
        f"The database is not available ({type(error).__name__}). Retry with the same Idempotency-Key."
    )
