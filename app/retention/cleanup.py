"""Erases expired forgets, and purges or archives idle sessions. Each step commits by itself."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import asdict, dataclass
from time import monotonic
from typing import NamedTuple

from app.policy import Policy
from app.retention.errors import JobNotFound
from app.retention.schemas import CleanupJob, JobStatus
from app.retention.service import erase_expired, purge
from app.storage.database import Database
from app.storage.history import pack_block
from app.storage.repositories import archive, cleanup_runs, forgets
from app.storage.repositories.archive import Retention as Retention
from app.storage.repositories.sessions import locked_session
from app.turns.commit import Written
from app.turns.errors import IdempotencyKeyReused
from app.turns.reading import timestamp

_REPORT_EVERY_SECONDS = 1


@dataclass(slots=True)
class Report:
    """The bytes are those that Postgres stores for the archived bodies."""

    sessions_found: int = 0
    sessions_checked: int = 0
    sessions_archived: int = 0
    sessions_purged: int = 0
    turns_archived: int = 0
    turns_erased: int = 0
    bytes_before: int = 0
    bytes_after: int = 0
    bytes_saved: int = 0

    def to_json(self) -> dict[str, int]:
        return asdict(self)


class Batch(NamedTuple):
    turns: int
    bytes_before: int
    bytes_after: int
    is_last: bool


async def clean_up(
    database: Database, defaults: Policy, retention_days: int | None, report: Report, *, dry_run: bool
) -> AsyncIterator[None]:
    """Adds to `report`, and pauses after each step so that the caller can show or store it."""
    for conversation_id in await forgets.sessions_with_expired(database):
        if dry_run:
            report.turns_erased += len(await forgets.expired_turn_ids(database, conversation_id))
        else:
            report.turns_erased += await erase_expired_forgets(database, conversation_id)
        yield
    due = await archive.sessions_to_purge(database, defaults.delete_after_days)
    for conversation_id in due:
        report.sessions_purged += dry_run or await _purge_if_due(database, conversation_id, defaults)
        yield
    retention = Retention(retention_days, defaults.retention_days)
    idle = sorted(set(await archive.idle_sessions(database, retention)).difference(due))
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


async def _purge_if_due(database: Database, conversation_id: int, defaults: Policy) -> bool:
    """It may have woken up since it was listed."""
    async with locked_session(database, conversation_id) as connection:
        is_due = await archive.is_due_for_purge(connection, conversation_id, defaults.delete_after_days)
        if is_due:
            await purge(connection, conversation_id)
        return is_due


async def archive_session(
    database: Database, conversation_id: int, retention: Retention, *, dry_run: bool
) -> AsyncIterator[Batch]:
    """One block a transaction, so it may stop anywhere. It ends early if the session wakes up."""
    after_number = 0
    while True:
        access = database.connection() if dry_run else locked_session(database, conversation_id)
        async with access as connection:
            if not await archive.is_idle(connection, conversation_id, retention):
                return
            turns, is_last = await archive.next_bodies(connection, conversation_id, after_number)
            bodies = {turn.id: turn.body for turn in turns}
            block = await asyncio.to_thread(pack_block, bodies) if bodies else b""
            if bodies and not dry_run:
                await archive.save_block(connection, conversation_id, block, list(bodies))
            if is_last and not dry_run:
                await archive.set_archived(connection, conversation_id, True)
        yield Batch(len(turns), sum(turn.stored_bytes for turn in turns), len(block), is_last)
        if is_last:
            return
        after_number = turns[-1].turn_number


async def erase_expired_forgets(database: Database, conversation_id: int) -> int:
    async with locked_session(database, conversation_id) as connection:
        return await erase_expired(connection, conversation_id)


async def queue_due_work(database: Database) -> None:
    await forgets.queue_erasures(database)
    await cleanup_runs.queue_daily_run(database)


async def start_cleanup(
    database: Database, retention_days: int | None, dry_run: bool, key: str | None
) -> Written:
    key_digest = None if key is None else (await database.digests()).of(key)
    run_id, is_new = await cleanup_runs.queue_run(database, retention_days, dry_run, key_digest)
    job = await get_cleanup(database, str(run_id))
    if (job["retention_days"], job["dry_run"]) != (retention_days, dry_run):
        raise IdempotencyKeyReused
    return Written(job, replayed=not is_new)


async def get_cleanup(database: Database, job_id: str) -> CleanupJob:
    is_number = job_id.isascii() and job_id.isdecimal() and len(job_id) <= 18
    run = await cleanup_runs.find_run(database, int(job_id)) if is_number else None
    if run is None:
        raise JobNotFound
    unfinished: JobStatus = "FAILED" if run.parked_at else "PROCESSING" if run.claims else "PENDING"
    return {
        "id": str(run.id),
        "status": "COMPLETED" if run.finished_at else unfinished,
        "retention_days": run.retention_days,
        "dry_run": run.dry_run,
        "report": run.report,
        "error": None if run.finished_at else run.last_error,
        "created_at": timestamp(run.created_at),
        "finished_at": timestamp(run.finished_at) if run.finished_at else None,
    }


async def run_cleanup(database: Database, defaults: Policy, run_id: int) -> None:
    """A run that was cut short goes on with its report. A dry run has stored nothing, so it starts afresh."""
    run = await cleanup_runs.find_run(database, run_id)
    if run is None or run.finished_at:
        return
    report = Report() if run.dry_run else Report(**run.report or {})
    reported = monotonic()
    async for _ in clean_up(database, defaults, run.retention_days, report, dry_run=run.dry_run):
        if monotonic() - reported > _REPORT_EVERY_SECONDS:
            await cleanup_runs.save_report(database, run_id, report.to_json(), finished=False)
            reported = monotonic()
    await cleanup_runs.save_report(database, run_id, report.to_json(), finished=True)
