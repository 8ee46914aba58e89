"""Removes what was derived from erased text, and stops a worker from writing it back."""

from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from uuid import UUID

from app.jobs.queue import AFTER_A_CHANGE, JobPostponed, enqueue
from app.storage.database import Connection, Database

EPOCH_SQL = "coalesce((SELECT epoch FROM memory_states WHERE conversation_id = $1), 0)"

# A turn whose row is gone already has no depth to look up, so then every summary goes.
_SUMMARIES_OVER = """
    WITH gone AS (
        SELECT thread_id, count(*), min(depth), max(depth) FROM conversation_turns
        WHERE id = ANY($2) AND conversation_id = $1 GROUP BY thread_id
    )
    DELETE FROM summaries s WHERE conversation_id = $1 AND (
        (SELECT coalesce(sum(count), 0) FROM gone) < cardinality($2::uuid[])
        OR EXISTS (SELECT FROM gone WHERE thread_id = s.thread_id AND end_depth >= min AND after_depth < max)
    )
"""


async def discard_derived(
    connection: Connection, conversation_id: int, turn_ids: Collection[UUID] | None
) -> None:
    """Drops the summaries, vectors and terms of these turns, or with `None` of all, and queues a rebuild.

    Call it under the conversation's row lock, and before the turns' rows are deleted.
    """
    await connection.execute(
        "INSERT INTO memory_states (conversation_id, epoch) VALUES ($1, 1)"
        " ON CONFLICT (conversation_id) DO UPDATE SET epoch = memory_states.epoch + 1",
        conversation_id,
    )
    if turn_ids is None:
        await connection.execute("DELETE FROM summaries WHERE conversation_id = $1", conversation_id)
        await connection.execute("DELETE FROM indexed_turns WHERE conversation_id = $1", conversation_id)
        return
    ids = list(set(turn_ids))
    await connection.execute(_SUMMARIES_OVER, conversation_id, ids)
    await connection.execute("DELETE FROM indexed_turns WHERE turn_id = ANY($1)", ids)
    await enqueue(connection, conversation_id, *AFTER_A_CHANGE)


@asynccontextmanager
async def unless_erased(database: Database, conversation_id: int, epoch: int) -> AsyncIterator[Connection]:
    """A worker's transaction. If text was erased since it read `epoch`, the job starts again instead."""
    async with database.transaction() as connection:
        # A crash that loses this also loses the end of its job, so writers need not wait for a flush.
        await connection.execute("SET LOCAL synchronous_commit = off")
        await connection.execute("SELECT FROM conversations WHERE id = $1 FOR SHARE", conversation_id)
        if await connection.fetchval(f"SELECT {EPOCH_SQL}", conversation_id) != epoch:
            raise JobPostponed(0)
        yield connection
