"""Thin tasks. What there is to do stands in the jobs table, so each is safe to lose or to run twice."""

import asyncio
from contextlib import suppress
from functools import cache

import structlog
from celery import Celery

from app.errors import StorageUnavailable
from app.jobs.broker import DRAIN_TASK
from app.jobs.runner import JobRunner
from app.retention.cleanup import queue_due_work
from app.services import Services
from app.settings import Settings
from app.storage.repositories import statistics
from app.text_caches import drop_cached_text
from workers.handlers import handlers_for

SWEEP_TASK = "antiecho.sweep"

_DRAIN_SECONDS = 10  # short enough for a worker to stop soon after it is asked to
_NUDGE_WAIT_SECONDS = 0.1

_log = structlog.get_logger()


class _Process:
    """One event loop for the life of a worker process, since a connection pool belongs to its loop."""

    def __init__(self, settings: Settings) -> None:
        self.loop = asyncio.Runner()
        self._services = Services(settings)
        self._jobs = JobRunner(self._services.database, settings, handlers_for(self._services))

    async def drain(self, *, sweep: bool) -> None:
        self._services.embeddings.start()
        try:
            if sweep:
                await queue_due_work(self._services.database)
                await statistics.merge(self._services.database)
            if await self._jobs.drain(_DRAIN_SECONDS):
                with suppress(TimeoutError):  # its thread goes on, and the next task need not wait for it
                    await asyncio.wait_for(self._services.nudger.send(), _NUDGE_WAIT_SECONDS)
        except StorageUnavailable as error:
            _log.warning("database_unreachable", detail=error.detail)
        finally:
            drop_cached_text()  # an idle worker would not hear of an erasure


def register_tasks(celery: Celery, settings: Settings) -> None:
    @cache
    def process() -> _Process:
        """Made by the first task, and so after the fork."""
        return _Process(settings)

    @celery.task(name=DRAIN_TASK)
    def drain() -> None:
        process().loop.run(process().drain(sweep=False))

    @celery.task(name=SWEEP_TASK)
    def sweep() -> None:
        """Also merges the statistics, and queues what time makes due: expired forgets and the cleanup."""
        process().loop.run(process().drain(sweep=True))
