"""The addresses of Postgres and Redis as hosted services write them, and their check at the start."""

import asyncio
import ssl
from urllib.parse import parse_qsl, quote, urlencode

import asyncpg
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from app.errors import SetupError

CONNECT_SECONDS = 5

_SCHEMES = ("postgres", "postgresql", "postgresql+asyncpg")
_SSL_MODES = {"true": "require", "1": "require", "false": "disable", "0": "disable"}
# Options that tune another client library. asyncpg would send them to the server as settings.
_DROPPED = {
    *("connect_timeout", "keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count"),
    *("fallback_application_name", "sslsni", "pgbouncer", "connection_limit", "pool_timeout", "supa"),
}
# What no waiting will mend. A TLS check that fails is a ValueError.
_MISTAKES = (
    ValueError,
    asyncpg.SyntaxOrAccessError,
    asyncpg.DataError,
    asyncpg.CantChangeRuntimeParamError,
    asyncpg.InvalidPasswordError,
)
_CHECK_SECONDS = 2


def asyncpg_dsn(url: str) -> str:
    scheme, _, rest = url.strip().partition("://")
    if scheme not in _SCHEMES:
        raise SetupError(
            "ANTIECHO_DATABASE_URL must start with postgres://, postgresql:// or postgresql+asyncpg://."
        )
    address, _, query = rest.partition("?")
    options = {name: value for name, value in parse_qsl(query) if name not in _DROPPED}
    if mode := options.pop("ssl", None):
        options.setdefault("sslmode", _SSL_MODES.get(mode.lower(), mode))
    if options.get("gssencmode") in ("disable", "prefer"):
        del options["gssencmode"]
    if options.pop("channel_binding", None) == "require":
        # asyncpg can't bind a channel. Checking the certificate and the host name stops the same attack.
        if options.get("host", "").startswith("/") or options.get("sslmode") == "disable":
            raise SetupError("ANTIECHO_DATABASE_URL has channel_binding=require, which needs TLS over TCP.")
        options["sslmode"] = "verify-full"
        options.setdefault("sslrootcert", "system")
    if options.get("sslrootcert") == "system":
        options |= {"sslmode": "verify-full", "sslrootcert": _system_certificates()}
    return f"postgresql://{address}" + (f"?{urlencode(options, quote_via=quote)}" if options else "")


def _system_certificates() -> str:
    if path := ssl.get_default_verify_paths().cafile:
        return path
    raise SetupError(
        "ANTIECHO_DATABASE_URL needs the system's root certificates, and there are none. "
        "Set SSL_CERT_FILE, or name a file with sslrootcert=."
    )


def cannot_connect(url: str, error: BaseException) -> SetupError:
    cause = str(error).partition("\n")[0] or "it did not answer"
    if "channel_binding=require" in url and _is_about_tls(error):
        cause += (
            " (channel_binding=require needs TLS, with a certificate that the system or sslrootcert= trusts)"
        )
    return SetupError(f"Can't connect to the database at ANTIECHO_DATABASE_URL: {cause}")


def _is_about_tls(error: BaseException) -> bool:
    return isinstance(error, ssl.SSLError) or "SSL" in str(error)


def check_database_url(url: str) -> None:
    """A server that is away passes, so that a process can start during an outage."""

    async def connect(dsn: str) -> None:
        connection = await asyncpg.connect(dsn, timeout=_CHECK_SECONDS)
        await connection.close(timeout=_CHECK_SECONDS)

    try:
        asyncio.run(connect(asyncpg_dsn(url)))
    except (OSError, ValueError, asyncpg.PostgresError, asyncpg.InterfaceError) as error:
        is_refused_by_pooler = "unsupported startup parameter" in str(error)
        is_missing_file = isinstance(error, FileNotFoundError) and "sslmode=" in asyncpg_dsn(url)
        if isinstance(error, _MISTAKES) or _is_about_tls(error) or is_refused_by_pooler or is_missing_file:
            raise cannot_connect(url, error) from None


def check_redis_url(url: str) -> None:
    """As for the database, a server that is away passes."""
    try:
        client = redis.Redis.from_url(
            url,
            socket_connect_timeout=_CHECK_SECONDS,
            socket_timeout=_CHECK_SECONDS,
            retry=Retry(NoBackoff(), 0),
        )
    except ValueError:  # its text may quote a piece of the password
        raise SetupError(
            "ANTIECHO_REDIS_URL is not valid. It looks like redis://:PASSWORD@HOST:6379/0, "
            "rediss://... or unix:///PATH, with special characters in the password percent-encoded."
        ) from None
    with client:
        try:
            is_cluster = client.info("cluster").get("cluster_enabled")
        except TypeError as error:
            raise SetupError(f"ANTIECHO_REDIS_URL has an option that is not known: {error}") from None
        except redis.RedisError as error:
            is_cluster = "cluster mode" in str(error)
            if isinstance(error, redis.AuthenticationError) or "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise SetupError(f"Can't connect to Redis at ANTIECHO_REDIS_URL: {error}") from None
        if is_cluster:
            raise SetupError(
                "ANTIECHO_REDIS_URL names a Redis Cluster, which Celery can't use. "
                "Use a server with cluster mode off."
            )
