"""Turns the database URLs that people paste into one that asyncpg takes."""

from urllib.parse import parse_qsl, quote, urlencode

from app.errors import SetupError

_SCHEMES = ("postgres", "postgresql", "postgresql+asyncpg")
_RENAMED = {"ssl": "sslmode"}
# libpq options that hosted providers add. asyncpg would send them to the server as settings.
_DROPPED = {"channel_binding", "connect_timeout", "pgbouncer"}


def asyncpg_dsn(url: str) -> str:
    scheme, _, rest = url.strip().partition("://")
    if scheme not in _SCHEMES:
        raise SetupError(
            "ANTIECHO_DATABASE_URL must start with postgres://, postgresql:// or postgresql+asyncpg://."
        )
    address, _, query = rest.partition("?")
    options = [(_RENAMED.get(name, name), value) for name, value in parse_qsl(query) if name not in _DROPPED]
    return f"postgresql://{address}" + (f"?{urlencode(options, quote_via=quote)}" if options else "")
