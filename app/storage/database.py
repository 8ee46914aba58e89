"""The way to Postgres, and the one place where a failing database becomes `StorageUnavailable`."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, TypeAlias, TypeVar
from urllib.parse import parse_qsl, quote, urlencode

import asyncpg
from pgvector.asyncpg import register_vector

from app.errors import Problem, SetupError, StorageUnavailable
from app.settings import Settings
from app.storage.digests import Digests
from app.storage.pool import Connection as Connection
from app.storage.pool import Pool

_SCHEMES = ("postgres", "postgresql", "postgresql+asyncpg")
_RENAMED = {"ssl": "sslmode"}
# libpq options that hosted providers add. asyncpg would send them to the server as settings.
_DROPPED = {"channel_binding", "connect_timeout", "pgbouncer"}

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
_CLIENT_ERRORS = (asyncpg.InterfaceError, asyncpg.InternalClientError)
# A process that stalls inside a transaction must not hold a session's row for ever.
_SESSION_SETTINGS = """
    SET jit = off;
    SET idle_in_transaction_session_timeout = '30s';
"""

T = TypeVar("T")

_PATIENCE_SECONDS = 0.5
_PROBE_SECONDS = 1.5


def asyncpg_dsn(url: str) -> str:
    scheme, _, rest = url.strip().partition("://")
    if scheme not in _SCHEMES:
        raise SetupError(
            "ANTIECHO_DATABASE_URL must start with postgres://, postgresql:// or postgresql+asyncpg://."
        )
    address, _, query = rest.partition("?")
    options = [(_RENAMED.get(name, name), value) for name, value in parse_qsl(query) if name not in _DROPPED]
    return f"postgresql://{address}" + (f"?{urlencode(options, quote_via=quote)}" if options else "")


class Database:
    """Connects on first use, so a process starts, and reports itself unready, while Postgres is away."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._dsn = asyncpg_dsn(settings.required("database_url"))
        self._pool = Pool(self._connect, settings.pool_size)
        self._digests: Digests | None = None
        self._behind_pooler: bool | None = None
        self._probing = asyncio.Lock()

    def connection(self) -> "_Loan":
        return _Loan(self._pool, self._settings.pool_wait_seconds)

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
        await self._pool.close()

    async def _connect(self) -> Connection:
        async with self._probing:
            if self._behind_pooler is None:
                self._behind_pooler = await _is_behind_pooler(self._dsn)
        connection: Connection = await asyncpg.connect(
            self._dsn,
            timeout=CONNECT_SECONDS,
            command_timeout=self._settings.statement_timeout_seconds,
            statement_cache_size=0 if self._behind_pooler else 256,
            max_cached_statement_lifetime=0,
        )
        try:
            await self._set_up(connection)
        except BaseException:
            connection.terminate()
            raise
        return connection

    async def _set_up(self, connection: Connection) -> None:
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


class _Loan:
    """Nothing resets a connection between loans, so leave no session state on one."""

    def __init__(self, pool: Pool, wait_seconds: float) -> None:
        self._pool = pool
        self._wait_seconds = wait_seconds

    async def __aenter__(self) -> Connection:
        try:
            self._connection = await self._pool.acquire(self._wait_seconds)
        except TimeoutError:
            raise StorageUnavailable(
                "No database connection came free in time. Retry with the same Idempotency-Key; "
                "if it keeps happening, check Postgres or raise ANTIECHO_POOL_SIZE."
            ) from None
        except (*OUTAGES, asyncpg.InterfaceError) as error:
            raise _unavailable(error) from error
        return self._connection

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None or isinstance(error, Problem):
            self._pool.release(self._connection)
            return
        is_outage = isinstance(error, OUTAGES) or (
            isinstance(error, _CLIENT_ERRORS) and self._connection.is_closed()
        )
        await self._pool.discard(self._connection)
        if is_outage:
            raise _unavailable(error) from error


async def _is_behind_pooler(dsn: str) -> bool:
    """A pooler invents the process id that it announces. Prepared statements don't survive one."""
    connection = await asyncpg.connect(dsn, timeout=CONNECT_SECONDS, statement_cache_size=0)
    try:
        return bool(await connection.fetchval("SELECT pg_backend_pid()") != connection.get_server_pid())
    finally:
        await connection.close(timeout=CONNECT_SECONDS)


def _unavailable(error: BaseException) -> StorageUnavailable:
    return StorageUnavailable(
        f"The database is not available ({type(error).__name__}). Retry with the same Idempotency-Key."
    )


async def unless_silent(database: Database, work: Awaitable[T]) -> T:
    """Slow work runs for as long as Postgres answers others. Otherwise it raises `StorageUnavailable`."""
    task = asyncio.ensure_future(work)
    try:
        while not (await asyncio.wait([task], timeout=_PATIENCE_SECONDS))[0]:
            if not await _answers(database) and not task.done():
                raise StorageUnavailable("The database does not answer. Retry with the same Idempotency-Key.")
        return task.result()
    finally:
        task.cancel()  # not awaited: that would wait for the database too


async def _answers(database: Database) -> bool:
    probe = asyncio.create_task(database.execute("SELECT 1"))
    await asyncio.wait([probe], timeout=_PROBE_SECONDS)
    return not probe.cancel() and probe.exception() is None


def run_once(settings: Settings, work: Callable[[Database], Awaitable[T]]) -> T:
    async def run() -> T:
        database = Database(settings)
        try:
            return await work(database)
        except StorageUnavailable as error:
            cause = error.detail.partition(" Retry ")[0]  # the advice is meant for HTTP callers
            raise SetupError(f"{cause} Check ANTIECHO_DATABASE_URL.") from None
        finally:
            await database.close()

    return asyncio.run(run())
