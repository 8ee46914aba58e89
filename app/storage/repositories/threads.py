"""A session's threads, and the branches within one."""

from collections.abc import Collection
from dataclasses import replace
from typing import Literal, NamedTuple
from uuid import UUID

from app.storage.branch import Branch, node_columns, node_of
from app.storage.database import Connection, Executor
from app.storage.errors import TurnNotCompleted
from app.storage.paging import Page, Paging
from app.storage.repositories.sessions import Session
from app.storage.rows import require_row

TurnOrRoot = UUID | Literal["root"]

_UP_TO_THE_ACTIVE_PATH = f"""
    WITH RECURSIVE walk AS (
        SELECT {node_columns("t")}, t.parent_id, t.on_path, t.thread_id
        FROM conversation_turns t WHERE t.id = $2 AND t.conversation_id = $1
        UNION ALL
        SELECT {node_columns("t")}, t.parent_id, t.on_path, t.thread_id
        FROM walk JOIN conversation_turns t ON t.id = walk.parent_id WHERE NOT walk.on_path
    )
    SELECT * FROM walk ORDER BY depth DESC
"""


class ThreadState(NamedTuple):
    """`head_id` may be forgotten. `open_turn_id` is set only while that turn's lease runs."""

    id: UUID
    name: str | None
    head_id: UUID | None
    open_turn_id: UUID | None


class ListedThread(NamedTuple):
    id: UUID
    name: str | None
    position: int
    turn_count: int
    head_id: UUID | None


_LATEST_FIRST = """
    SELECT th.id, th.name, th.head_id, open.id FROM threads th
    LEFT JOIN conversation_turns open ON open.conversation_id = $1 AND open.thread_id = th.id
        AND open.status = 'PROCESSING' AND open.lease_expires_at > now()
    WHERE th.conversation_id = $1 ORDER BY th.version DESC LIMIT $2
"""
_BUSY = """
    SELECT ARRAY(
        SELECT thread_id FROM conversation_turns
        WHERE conversation_id = $1 AND status = 'PROCESSING' AND lease_expires_at > now()
        ORDER BY turn_number DESC
    )
"""
_CREATE = """
    WITH thread AS (INSERT INTO threads (id, conversation_id, name) VALUES ($2, $1, $3))
    UPDATE conversations SET head_thread_id = $2 WHERE id = $1 AND head_thread_id IS NULL AND $3::text IS NULL
"""
_DROP_EMPTY = """
    DELETE FROM threads WHERE id IN (
        SELECT id FROM threads WHERE conversation_id = $1
        EXCEPT SELECT thread_id FROM conversation_turns WHERE conversation_id = $1
        EXCEPT SELECT head_thread_id FROM conversations WHERE id = $1
    )
"""
_IGNORED_IN_THREADS = """
    SELECT ARRAY(
        SELECT unnest(turn_ids) FROM threads
        JOIN conversation_turns head ON head.id = threads.head_id
        JOIN ignore_sets ON ignore_sets.id = head.ignore_set_id
        WHERE threads.id = ANY($1)
    )
"""
_THREADS = """
    SELECT id, name, position, turn_count,
        (SELECT id FROM conversation_turns WHERE id = threads.head_id AND forget_id IS NULL) AS head_id
    FROM threads JOIN (
        SELECT thread_id AS id, count(*) AS turn_count FROM conversation_turns
        WHERE conversation_id = $1 AND forget_id IS NULL GROUP BY thread_id
    ) counted USING (id)
    WHERE conversation_id = $1
"""


async def latest_threads(executor: Executor, session: Session, limit: int | None = None) -> list[ThreadState]:
    """The one that was written last comes first."""
    return [ThreadState(*row) for row in await executor.fetch(_LATEST_FIRST, session.id, limit)]


async def busy_thread_ids(executor: Executor, session: Session) -> list[UUID]:
    """Those with an open turn whose lease runs, the newest turn first."""
    found: list[UUID] = await executor.fetchval(_BUSY, session.id)
    return found


async def page_of_threads(executor: Executor, conversation_id: int, paging: Paging) -> Page[ListedThread]:
    """In the order of their start. One whose turns are all forgotten is left out."""
    rows = await executor.fetch(
        f"{_THREADS} AND {paging.sql('position', '$2')}", conversation_id, paging.bound
    )
    return paging.page([ListedThread(*row) for row in rows], [row["position"] for row in rows])


async def set_thread_version(executor: Executor, thread_id: UUID, version: int) -> None:
    await executor.execute("UPDATE threads SET version = $2 WHERE id = $1", thread_id, version)


async def create_thread(
    connection: Connection, conversation_id: int, thread_id: UUID, name: str | None
) -> None:
    """The first thread without a name holds the session's head."""
    await connection.execute(_CREATE, conversation_id, thread_id, name)


async def drop_empty_threads(connection: Connection, conversation_id: int) -> None:
    """A name is the caller's text, so it goes with the thread's last turn."""
    await connection.execute(_DROP_EMPTY, conversation_id)


async def branch_at(executor: Executor, session: Session, tip_id: UUID | None) -> Branch:
    """The branch that ends at a completed turn, hidden or not, in any thread. `None` is the root."""
    active = session.branch
    if tip_id == active.tip_id:
        return active
    rows = await executor.fetch(_UP_TO_THE_ACTIVE_PATH, session.id, tip_id) if tip_id else []
    tip = node_of(rows[0]) if rows else None
    return replace(
        active,
        thread_id=rows[0]["thread_id"] if rows else active.thread_id,
        tip=tip,
        shared_depth=rows[-1]["depth"] if rows and rows[-1]["on_path"] else 0,
        off_path_ids=tuple(row["id"] for row in rows if not row["on_path"]),
        ignored=await ignore_set(executor, tip.ignore_set_id if tip else None),
        is_active=False,
    )


async def named_branch(executor: Executor, session: Session, name: TurnOrRoot | None) -> Branch:
    """The branch that a caller names: by default the active one. Refuses a turn that can't be a tip."""
    if name is None:
        return session.branch
    if name == "root":
        return await branch_at(executor, session, None)
    if (await require_row(executor, session.id, name)).status != "COMPLETED":
        raise TurnNotCompleted
    return await branch_at(executor, session, name)


async def activate(connection: Connection, branch: Branch) -> None:
    """Moves its thread's head to the branch's tip, rewriting only the turns in which the two paths differ."""
    await connection.execute(
        "UPDATE conversation_turns SET on_path = false WHERE thread_id = $1 AND on_path AND depth > $2",
        branch.thread_id,
        branch.shared_depth,
    )
    await connection.execute(
        "UPDATE conversation_turns SET on_path = true WHERE id = ANY($1)", branch.off_path_ids
    )
    await connection.execute("UPDATE threads SET head_id = $2 WHERE id = $1", branch.thread_id, branch.tip_id)


async def ignore_set(executor: Executor, set_id: int | None) -> frozenset[UUID]:
    ids = set_id and await executor.fetchval("SELECT turn_ids FROM ignore_sets WHERE id = $1", set_id)
    return frozenset(ids or ())


async def save_ignore_set(executor: Executor, conversation_id: int, turn_ids: Collection[UUID]) -> int:
    query = "INSERT INTO ignore_sets (conversation_id, turn_ids) VALUES ($1, $2) RETURNING id"
    return int(await executor.fetchval(query, conversation_id, list(turn_ids)))


async def ignored_in_threads(executor: Executor, thread_ids: Collection[UUID]) -> frozenset[UUID]:
    """What their active branches ignore."""
    return frozenset(await executor.fetchval(_IGNORED_IN_THREADS, thread_ids))
