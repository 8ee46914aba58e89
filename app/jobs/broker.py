"""Celery as both sides see it. A message is only a nudge to look at the jobs table."""

import asyncio
from contextlib import suppress
from urllib.parse import parse_qsl, urlencode

import structlog
from celery import Celery
from kombu.exceptions import OperationalError
from redis import RedisError

from app.settings import Settings

QUEUE = "antiecho"
DRAIN_TASK = "antiecho.drain"

_SILENCE_SECONDS = 2
_NUDGE_GAP_SECONDS = 0.25
_NUDGE_LIFE_SECONDS = 60

_log = structlog.get_logger()


def create_broker(settings: Settings) -> Celery:
    celery = Celery("antiecho", broker=_broker_url(settings.required("redis_url")), set_as_current=False)
    celery.conf.update(
        task_default_queue=QUEUE,
        task_ignore_result=True,
        task_publish_retry=False,
        broker_connection_timeout=_SILENCE_SECONDS,
        broker_transport_options={
            # A nudge may be lost. Acknowledging one on a silent connection would hold up the next.
            "ack_emulation": False,
            "socket_timeout": _SILENCE_SECONDS,
            "socket_connect_timeout": _SILENCE_SECONDS,
            "health_check_interval": _SILENCE_SECONDS,  # by default, a silent Redis idles a worker for 51 s
        },
    )
    return celery


class Nudger:
    """Coalesces nudges, and sends them off the request path. The sweep makes up for a lost one."""

    def __init__(self, settings: Settings) -> None:
        self._celery = create_broker(settings)
        self._celery.conf.broker_transport_options["max_retries"] = 0
        self._wanted = False
        self._sender: asyncio.Task[None] | None = None

    def nudge(self) -> None:
        self._wanted = True
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._send_while_wanted())

    async def send(self) -> None:
        try:
            await asyncio.to_thread(self._celery.send_task, DRAIN_TASK, expires=_NUDGE_LIFE_SECONDS)
        except (OperationalError, RedisError, OSError) as error:
            _log.debug("nudge_lost", cause=type(error).__name__)

    async def close(self) -> None:
        if self._sender is not None:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._sender, 1)
        self._celery.close()

    async def _send_while_wanted(self) -> None:
        while self._wanted:
            self._wanted = False
            await self.send()
            await asyncio.sleep(_NUDGE_GAP_SECONDS)


def _broker_url(redis_url: str) -> str:
    """Celery spells a socket and its database differently, and wants TLS checks asked for."""
    address, _, query = redis_url.partition("?")
    options = dict(parse_qsl(query))
    if address.startswith("unix://"):
        address = "redis+socket://" + address.removeprefix("unix://")
        if "db" in options:
            options["virtual_host"] = options.pop("db")
    elif address.startswith("rediss://"):
        options.setdefault("ssl_cert_reqs", "required")
    return address + (f"?{urlencode(options)}" if options else "")
