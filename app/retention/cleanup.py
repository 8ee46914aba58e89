"""Erases expired forgets and archives idle sessions. Each step commits by itself."""

from collections.abc import AsyncIterator
from dataclasses import asdict, dataclass
from functools import partial
from time import monotonic
from typing import Literal

from typing_extensions import TypedDict

from app.jobs.runner import Handler
from app.policy import Policy
from app.retention.archive import Retention, archive_session, changing, idle_sessions
from app.retention.errors import JobNotFound
from app.retention.forgetting import EXPIRED_FORGET, EXPIRED_TURNS, erase_expired
from app.storage.database import Database
from app.storage.repositories.jobs import Job, JobKind, enqueue_sql
from app.turns.commit import Written
from app.turns.errors import IdempotencyKeyReused
from app.turns.reading import timestamp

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


@dataclass(slots=True)
class Report:
    """The bytes are those that Postgres stores for the archived bodies."""

    sessions_found: int = 0
    sessions_checked: int = 0
    sessions_archived: int = 0
    turns_archived: int = 0
    turns_erased: int = 0
    bytes_before: int = 0
    bytes_after: int = 0
    bytes_saved: int = 0

    def to_json(self) -> dict[str, int]:
        return asdict(self)


async def clean_up(
    database: Database, retention: Retention, report: Report, *, dry_run: bool
) -> AsyncIterator[None]:
    """Adds to `report`, and pauses after each step so that the caller can show or store it."""
    expired = await database.fetch(f"SELECT DISTINCT conversation_id FROM forgets WHERE {EXPIRED_FORGET}")
    for (conversation_id,) in expired:
        if dry_run:
            count = f"SELECT count(*) FROM ({EXPIRED_TURNS}) turns"
            report.turns_erased += await database.fetchval(count, conversation_id)
        else:
            report.turns_erased += await erase_expired_forgets(database, conversation_id)
        yield
    idle = await idle_sessions(database, retention)
    report.sessions_found = report.sessions_checked + len(idle)
    for conversation_id in idle:
        async for batch in archive_session(database, conversation_id, retention, dry_run=dry_run):
            report.sessions_archived += batch.is_last
            report.turns_archived += batch.turns
            report.bytes_before += batch.bytes_before
            report.bytes_after += batch.bytes_after
            report.bytes_saved = report.bytes_before - report.bytes_after
            yield
        report.sessions_checked += 1
        yield


async def erase_expired_forgets(database: Database, conversation_id: int) -> int:
    async with changing(database, conversation_id) as connection:
        return await erase_expired(connection, conversation_id)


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
