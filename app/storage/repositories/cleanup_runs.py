"""Cleanups that were asked for or came due, each with its report."""

from datetime import datetime
from typing import NamedTuple

from app.storage.database import Executor
from app.storage.repositories.jobs import JobKind, enqueue_sql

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


class CleanupRun(NamedTuple):
    """The last three are its job's, and None once that is done."""

    id: int
    retention_days: int | None
    dry_run: bool
    report: dict[str, int] | None
    created_at: datetime
    finished_at: datetime | None
    claims: int | None
    parked_at: datetime | None
    last_error: str | None


async def queue_daily_run(executor: Executor) -> None:
    await executor.execute(_QUEUE_DAILY_RUN)


async def queue_run(
    executor: Executor, retention_days: int | None, dry_run: bool, key_digest: bytes | None
) -> tuple[int, bool]:
    """The run's id, and whether it is new: a key that was seen before gives its earlier run."""
    new_id = await executor.fetchval(
        "WITH run AS (INSERT INTO cleanup_runs (retention_days, dry_run, key_digest) VALUES ($1, $2, $3)"
        f" ON CONFLICT DO NOTHING RETURNING id) {_QUEUE_RUN} RETURNING target",
        retention_days,
        dry_run,
        key_digest,
    )
    if new_id is not None:
        return new_id, True
    return await executor.fetchval("SELECT id FROM cleanup_runs WHERE key_digest = $1", key_digest), False


async def find_run(executor: Executor, run_id: int) -> CleanupRun | None:
    row = await executor.fetchrow(
        "SELECT run.id, retention_days, dry_run, report, run.created_at, finished_at,"
        " job.claims, job.parked_at, job.last_error FROM cleanup_runs run"
        " LEFT JOIN jobs job ON job.target = run.id AND job.kind = $2 WHERE run.id = $1",
        run_id,
        JobKind.CLEANUP,
    )
    return CleanupRun(*row) if row else None


async def save_report(executor: Executor, run_id: int, report: dict[str, int], *, finished: bool) -> None:
    await executor.execute(
        "UPDATE cleanup_runs SET report = $2, finished_at = CASE WHEN $3 THEN now() END"
        " WHERE id = $1 AND finished_at IS NULL",
        run_id,
        report,
        finished,
    )
