"""What an operator sees of the to-do list: how far behind it is, and what has been parked."""

from datetime import datetime
from typing import NamedTuple

from app.jobs.queue import SESSION_KINDS
from app.storage.database import Executor


class Backlog(NamedTuple):
    pending: int
    parked: int
    lag_seconds: float


class ParkedJob(NamedTuple):
    id: int
    kind: str
    tenant: str | None
    session_id: str | None
    error: str
    parked_at: datetime


async def backlog_by_kind(executor: Executor) -> dict[str, Backlog]:
    """The lag is how long the most overdue job has waited for a worker."""
    rows = await executor.fetch(
        """
        SELECT kind, count(*) - count(parked_at), count(parked_at),
            greatest(0, extract(epoch FROM now() - min(run_at) FILTER (WHERE parked_at IS NULL)))::float
        FROM jobs GROUP BY kind
        """
    )
    return {kind: Backlog(*rest) for kind, *rest in rows}


async def parked_jobs(executor: Executor) -> list[ParkedJob]:
    return await page_of_parked_jobs(executor, "jobs.id > $2 ORDER BY jobs.id", 0)


async def page_of_parked_jobs(executor: Executor, page_sql: str, bound: int) -> list[ParkedJob]:
    """`page_sql` ends the query, and `bound` is its `$2`."""
    rows = await executor.fetch(
        f"""
        SELECT jobs.id, kind, tenant, session_id, last_error, parked_at
        FROM jobs LEFT JOIN conversations ON conversations.id = target AND kind = ANY($1)
        WHERE parked_at IS NOT NULL AND {page_sql}
        """,
        SESSION_KINDS,
        bound,
    )
    return [ParkedJob(*row) for row in rows]


async def retry_parked(executor: Executor, job_ids: list[int] | None) -> list[int]:
    """Gives the named jobs, or all, a full set of attempts. Returns the ids of those that were parked."""
    rows = await executor.fetch(
        "UPDATE jobs SET parked_at = NULL, attempts = 0, run_at = now()"
        " WHERE parked_at IS NOT NULL AND ($1::numeric[] IS NULL OR id = ANY($1)) RETURNING id",
        job_ids,
    )
    return sorted(row["id"] for row in rows)
