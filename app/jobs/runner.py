"""Works through the jobs that are due."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from time import monotonic

import structlog
from prometheus_client import Counter

from app.errors import Problem, StorageUnavailable
from app.settings import Settings
from app.storage.database import Database, abandon
from app.storage.repositories import jobs
from app.storage.repositories.jobs import Job, JobPostponed

Handler = Callable[[Job], Awaitable[object]]

_JOBS_AT_ONCE = 4  # several at once, so that a slow summary model does not hold up indexing
_POLL_SECONDS = 0.25

_log = structlog.get_logger()
_JOBS = Counter("antiecho_jobs", "Job runs, by how they ended.", ["kind", "outcome"])


class JobRunner:
    def __init__(self, database: Database, settings: Settings, handlers: Mapping[str, Handler]) -> None:
        self._database = database
        self._settings = settings
        self._handlers = handlers

    async def drain(self, seconds: float) -> bool:
        """Claims jobs for up to `seconds`, and sees them through. True if it stopped for lack of time."""
        deadline = monotonic() + seconds
        running: set[asyncio.Task[None]] = set()
        begun_in_time: set[asyncio.Task[None]] = set()
        try:
            while True:
                is_late = monotonic() > deadline
                # While a long job keeps this worker busy anyway, others still get their turn.
                if len(running) < _JOBS_AT_ONCE and (not is_late or running & begun_in_time):
                    claimed = await jobs.claim(
                        self._database,
                        _JOBS_AT_ONCE - len(running),
                        self._settings.job_lease_seconds,
                        self._handlers,
                    )
                    running = running | {asyncio.create_task(self._run(job)) for job in claimed}
                    if not is_late:
                        begun_in_time = running
                if not running:
                    return is_late
                done, running = await asyncio.wait(
                    running, timeout=_POLL_SECONDS, return_when=asyncio.FIRST_COMPLETED
                )
                for task in done:
                    task.result()
        finally:
            await asyncio.gather(*running)

    async def _run(self, job: Job) -> None:
        try:
            outcome = await self._attempt(job)
        except StorageUnavailable:
            outcome = "interrupted"  # its claim runs out, and it comes due again
        _JOBS.labels(job.kind, outcome).inc()

    async def _attempt(self, job: Job) -> str:
        max_attempts = self._settings.job_max_attempts
        if job.attempts > max_attempts:
            await jobs.fail(self._database, job, "worker_lost", max_attempts)
            return "parked"
        try:
            await self._run_renewing(job)
        except JobPostponed as postponed:
            await jobs.postpone(self._database, job, postponed.seconds)
            return "postponed"
        except Exception as error:  # noqa: BLE001 (any failure goes to the job's row, to be retried)
            # An exception's own text may quote a message.
            cause = error.code if isinstance(error, Problem) else type(error).__name__
            parked = await jobs.fail(self._database, job, cause, max_attempts)
            _log.warning("job_failed", job_id=job.id, kind=job.kind, parked=parked, exc_info=error)
            return "parked" if parked else "failed"
        await jobs.finish(self._database, job)
        return "done"

    async def _run_renewing(self, job: Job) -> None:
        lease = self._settings.job_lease_seconds
        work = asyncio.ensure_future(self._handlers[job.kind](job))
        try:
            while not (await asyncio.wait([work], timeout=lease / 3))[0]:
                await jobs.extend(self._database, job, lease)
            work.result()
        finally:
            abandon(work)
