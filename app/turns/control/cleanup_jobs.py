"""Cleanups that a worker runs: the daily one, and those that an operator asks for."""

from functools import partial
from time import monotonic
from typing import Literal

from typing_extensions import TypedDict

from app.jobs.queue import Job, JobKind, enqueue_sql
from app.jobs.runner import Handler
from app.memory.archive import Retention
from app.policy import Policy
from app.storage.database import Database
from app.turns.control.cleanup import Report, clean_up, erase_expired_forgets
from app.turns.control.errors import JobNotFound
from app.turns.control.forgetting import EXPIRED_FORGET
from app.turns.errors import IdempotencyKeyReused
from app.turns.view import timestamp
from app.turns.writer import Written

_REPORT_EVERY_SECONDS = 1

_QUEUE_RUN = enqueue_sql(f"SELECT '{JobKind.CLEANUP}', id FROM run")
# The clock is the last run's row, so no restart resets it. It starts with the first session.
_QUEUE_DAILY_RUN = f"""
    WITH run AS (
        INSERT INTO cleanup_runs (dry_run) SELECT false WHERE now() - interval '24 h' >= coalesce(
            (SELECT max(created_at) FROM cleanup_runs WHERE retention_days IS NULL AND NOT dry_run),
            (SELECT created_at FROM conversations ORDER BY id LIMIT 1)
        ) RETURNING id
    ) {_QUEUE_RUN}
"""
_QUEUE_ERASURES = f"""
    INSERT INTO jobs (kind, target)
    SELECT DISTINCT '{JobKind.ERASE_EXPIRED}', conversation_id FROM forgets WHERE {EXPIRED_FORGET}
    ON CONFLICT DO NOTHING
"""

JobStatus = Literal["PENDING", "PROCESSING", "COMPLETED", "FAILED"]


class CleanupJob(TypedDict):
    id: str
    status: JobStatus
    retention_days: int | None
    dry_run: bool
    report: dict[str, int] | None
    error: str | None
    created_at: str
    finished_at: str | None


async def queue_due_work(database: Database) -> None:
    await database.execute(_QUEUE_ERASURES)
    await database.execute(_QUEUE_DAILY_RUN)


async def start_cleanup(
    database: Database, retention_days: int | None, dry_run: bool, key: str | None
) -> Written:
    key_digest = None if key is None else (await database.digests()).of(key)
    new_id = await database.fetchval(
        "WITH run AS (INSERT INTO cleanup_runs (retention_days, dry_run, key_digest) VALUES ($1, $2, $3)"
        f" ON CONFLICT DO NOTHING RETURNING id) {_QUEUE_RUN} RETURNING target",
        retention_days,
        dry_run,
        key_digest,
    )
    run_id = new_id or await database.fetchval(
        "SELECT id FROM cleanup_runs WHERE key_digest = $1", key_digest
    )
    job = await get_cleanup(database, str(run_id))
    if (job["retention_days"], job["dry_run"]) != (retention_days, dry_run):
        raise IdempotencyKeyReused
    return Written(job, replayed=new_id is None)


async def get_cleanup(database: Database, job_id: str) -> CleanupJob:
    is_number = job_id.isascii() and job_id.isdecimal() and len(job_id) <= 18
    run = is_number and await database.fetchrow(
        "SELECT run.*, job.claims, job.parked_at, job.last_error FROM cleanup_runs run"
        " LEFT JOIN jobs job ON job.target = run.id AND job.kind = $2 WHERE run.id = $1",
        int(job_id),
        JobKind.CLEANUP,
    )
    if not run:
        raise JobNotFound
    unfinished: JobStatus = "FAILED" if run["parked_at"] else "PROCESSING" if run["claims"] else "PENDING"
    return {
        "id": str(run["id"]),
        "status": "COMPLETED" if run["finished_at"] else unfinished,
        "retention_days": run["retention_days"],
        "dry_run": run["dry_run"],
        "report": run["report"],
        "error": None if run["finished_at"] else run["last_error"],
        "created_at": timestamp(run["created_at"]),
        "finished_at": timestamp(run["finished_at"]) if run["finished_at"] else None,
    }


def cleanup_handlers(database: Database, defaults: Policy) -> dict[str, Handler]:
    return {
        JobKind.CLEANUP: partial(_run_cleanup, database, defaults),
        JobKind.ERASE_EXPIRED: partial(_run_erasure, database),
    }


async def _run_cleanup(database: Database, defaults: Policy, job: Job) -> None:
    """A run that was cut short goes on with its report. A dry run has stored nothing, so it starts afresh."""
    run = await database.fetchrow("SELECT * FROM cleanup_runs WHERE id = $1", job.target)
    if run is None or run["finished_at"]:
        return
    report = Report() if run["dry_run"] else Report(**run["report"] or {})
    retention = Retention(run["retention_days"], defaults.retention_days)
    reported = monotonic()
    async for _ in clean_up(database, retention, report, dry_run=run["dry_run"]):
        if monotonic() - reported > _REPORT_EVERY_SECONDS:
            await _save_report(database, job.target, report, finished=False)
            reported = monotonic()
    await _save_report(database, job.target, report, finished=True)


async def _run_erasure(database: Database, job: Job) -> None:
    await erase_expired_forgets(database, job.target)


async def _save_report(database: Database, run_id: int, report: Report, *, finished: bool) -> None:
    await database.execute(
        "UPDATE cleanup_runs SET report = $2, finished_at = CASE WHEN $3 THEN now() END"
        " WHERE id = $1 AND finished_at IS NULL",
        run_id,
        report.to_json(),
        finished,
    )
