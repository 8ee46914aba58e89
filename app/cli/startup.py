"""What every long-running command does first, so that a bad setting is one line and not a traceback."""

from app.errors import SetupError
from app.logs import configure_logging
from app.settings import ENV_PREFIX, Settings, load_settings
from app.storage.database import asyncpg_dsn


def start_up(*, needs_urls: bool) -> Settings:
    settings = load_settings()
    if needs_urls or settings.database_url is not None:
        asyncpg_dsn(settings.required("database_url"))
    if needs_urls or settings.redis_url is not None:
        _check_redis_url(settings.required("redis_url"))
    configure_logging(settings)
    return settings


def _check_redis_url(url: str) -> None:
    from redis.asyncio.connection import parse_url

    try:
        parse_url(url)
    except ValueError:  # its text may quote a piece of the password
        raise SetupError(
            f"{ENV_PREFIX}REDIS_URL is not valid. It looks like redis://:PASSWORD@HOST:6379/0, "
            "rediss://... or unix:///PATH, with special characters in the password percent-encoded."
        ) from None
