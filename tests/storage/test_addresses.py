import asyncio
import ssl
from urllib.parse import parse_qsl, urlsplit

import pytest

from app.errors import SetupError
from app.local.process import Child, wait_until
from app.settings import Settings
from app.storage.addresses import asyncpg_dsn, check_database_url, check_redis_url
from app.storage.migrate import check_pgvector, migrate
from tests.support.proxy import Proxy
from tests.support.servers import free_port, require_program, run_sql

VERIFIED = {"sslmode": "verify-full", "sslrootcert": ssl.get_default_verify_paths().cafile}


@pytest.mark.parametrize("scheme", ["postgres", "postgresql+asyncpg"])
def test_any_scheme_of_postgres_is_taken(scheme):
    assert asyncpg_dsn(f"{scheme}://u:p%40@db/app") == "postgresql://u:p%40@db/app"


def test_another_database_is_refused():
    with pytest.raises(SetupError, match="postgres://"):
        asyncpg_dsn("sqlite:///antiecho.db")


@pytest.mark.parametrize(
    ("query", "options"),
    [
        ("ssl=require", {"sslmode": "require"}),
        ("ssl=true&keepalives=1&keepalives_idle=30", {"sslmode": "require"}),
        ("sslrootcert=system", VERIFIED),
        ("sslmode=require&channel_binding=require", VERIFIED),
        ("channel_binding=require&sslrootcert=ca.pem", VERIFIED | {"sslrootcert": "ca.pem"}),
        ("channel_binding=prefer&application_name=bot", {"application_name": "bot"}),
    ],
)
def test_options_are_taken_as_providers_write_them(query, options):
    assert dict(parse_qsl(urlsplit(asyncpg_dsn(f"postgresql://db/app?{query}")).query)) == options


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("colour=blue", "colour"),
        ("work_mem=lots", "work_mem"),
        ("sslmode=maybe", "sslmode"),
        ("ssl=true", "SSL"),
        ("sslmode=verify-full&sslrootcert=/nowhere.pem", "No such file"),
        ("channel_binding=require", "channel_binding"),
    ],
)
async def test_a_mistake_stops_the_start_with_its_cause(database_url, option, cause):
    async with Proxy.before_postgres(database_url) as proxy:
        for start in (check_database_url, migrate):
            with pytest.raises(SetupError, match=cause):
                await asyncio.to_thread(start, proxy.url.replace("sslmode=disable", option))


def test_servers_that_work_or_are_only_away_let_it_start(servers, database_url, tmp_path):
    away = f"127.0.0.1:{free_port()}"
    databases = (
        f"{database_url}&keepalives=1",
        f"postgres://{away}/a?ssl=true",
        f"postgres:///a?host={tmp_path}",
    )
    assert [check_database_url(url) for url in databases] == [None] * 3
    assert [check_redis_url(url) for url in (servers.redis.url, f"rediss://{away}")] == [None] * 2


def test_redis_cluster_and_unknown_options_stop_the_start(tmp_path):
    socket = tmp_path / "s"
    options = [
        "--port",
        "0",
        "--unixsocket",
        "s",
        "--cluster-enabled",
        "yes",
        "--cluster-port",
        str(free_port()),
    ]
    command = [require_program("redis-server"), *options, "--bind", "127.0.0.1"]
    cluster = Child("redis", command, {}, tmp_path / "log", cwd=tmp_path)
    cluster.start()
    try:
        assert wait_until(socket.exists, 30), cluster.log()
        for query, cause in (("", "Cluster"), ("?db=1", "Cluster"), ("?colour=blue", "colour")):
            with pytest.raises(SetupError, match=cause):
                check_redis_url(f"unix://{socket}{query}")
    finally:
        cluster.kill()


def test_pgvector_may_be_in_a_schema_of_its_own(servers):
    url = servers.create_database()
    run_sql(url, 'CREATE SCHEMA "Extensions"')
    run_sql(url, 'CREATE EXTENSION vector SCHEMA "Extensions"')
    migrate(url)
    assert run_sql(url, "SELECT count(*) FROM public.chunks") == 0


def test_a_pgvector_that_kills_its_server_is_named(servers):
    url = servers.create_database()
    migrate(url)
    settings = Settings(database_url=url, _env_file=None)
    check_pgvector(settings)
    run_sql(
        url,
        "CREATE OR REPLACE FUNCTION vector(vector, integer, boolean) RETURNS vector LANGUAGE sql"
        " AS 'SELECT $1 WHERE pg_terminate_backend(pg_backend_pid())'",
    )
    with pytest.raises(SetupError, match="processor"):
        check_pgvector(settings)
