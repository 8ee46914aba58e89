"""How workers read a branch, and notice that it has moved or lost text meanwhile."""

from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from typing import Any, Literal, NamedTuple
from uuid import UUID

import asyncpg

from app.memory.errors import BranchMoved
from app.storage.branch import Branch, Turn, TurnNode, node_columns
from app.storage.database import Connection, Database, Executor
from app.storage.history import History
from app.storage.repositories.jobs import AFTER_A_CHANGE, JobPostponed, enqueue
from app.storage.repositories.sessions import SessionRef

# These fragments take `branch_arguments` as $1 to $4.
STILL_THE_BRANCH = """($2 = 0 OR EXISTS (
    SELECT FROM conversation_turns WHERE on_path AND id = coalesce(
        (SELECT parent_id FROM conversation_turns WHERE id = ($3::uuid[])[cardinality($3::uuid[])]), $4
    )
))"""

Progress = Literal["indexed_version", "summarized_version"]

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


def on_branch_sql(table: str) -> str:
    return f"({table}.thread_id = $1 AND {table}.on_path AND {table}.depth <= $2 OR {table}.id = ANY($3))"


def branch_arguments(branch: Branch) -> tuple[Any, ...]:
    return branch.thread_id, branch.shared_depth, branch.side_ids, branch.tip_id


def page_sql(index_columns: str = "") -> str:
    """Each row starts with a `Place`. `index_columns` adds columns of `indexed_turns`."""
    first = "ORDER BY depth LIMIT $7"
    select = f"SELECT {node_columns('t')} FROM conversation_turns t WHERE t.depth > $5 AND t.depth <= $6"
    index = index_columns and f"{index_columns} FROM indexed_turns WHERE turn_id = page.id LIMIT 1"
    return f"""
        SELECT page.*, indexed.*, stands FROM (SELECT {STILL_THE_BRANCH}) AS branch (stands)
        LEFT JOIN (
            ({select} AND t.thread_id = $1 AND t.on_path AND t.depth <= $2 {first}) UNION ALL
            ({select} AND t.id = ANY($3) AND cardinality($3) > 0 {first}) {first}
        ) page ON true
        LEFT JOIN LATERAL (SELECT {index}) indexed ON true
        ORDER BY depth
    """


async def pages(
    executor: Executor, branch: Branch, query: str, after_depth: int, through_depth: int, size: int
) -> AsyncIterator[list[asyncpg.Record]]:
    """`query` comes from `page_sql`. Oldest first."""
    while after_depth < through_depth:
        rows = await executor.fetch(query, *branch_arguments(branch), after_depth, through_depth, size)
        if not rows[0]["stands"]:
            raise BranchMoved
        if rows[0]["id"] is None:
            return
        yield rows
        after_depth = rows[-1]["depth"]


async def turns_in_passing(history: History, nodes: Sequence[TurnNode]) -> list[Turn]:
    """For text that is read once, and should not push live sessions out of the cache."""
    return await History(history.database, history.defaults).turns(nodes)


class Changes(NamedTuple):
    ref: SessionRef
    version: int
    thread_ids: list[UUID]


async def changes_since(
    executor: Executor, conversation_id: int, progress: Progress, *, in_all: bool
) -> Changes:
    """The threads that may have changed since `note_progress`, or with `in_all` every one."""
    [(tenant, session_id, version, thread_ids)] = await executor.fetch(
        f"""
        SELECT tenant, session_id, version, ARRAY(
            SELECT id FROM threads WHERE conversation_id = c.id AND head_id IS NOT NULL
                AND ($2 OR greatest(version, c.shared_version) > coalesce(state.{progress}, -1))
            ORDER BY version DESC
        )
        FROM conversations c LEFT JOIN memory_states state ON state.conversation_id = c.id WHERE c.id = $1
        """,
        conversation_id,
        in_all,
    )
    return Changes(SessionRef(tenant, session_id), version, thread_ids)


async def note_progress(executor: Executor, conversation_id: int, progress: Progress, version: int) -> None:
    await executor.execute(
        f"INSERT INTO memory_states (conversation_id, {progress}) VALUES ($1, $2)"
        f" ON CONFLICT (conversation_id) DO UPDATE SET {progress} = $2",
        conversation_id,
        version,
    )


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
