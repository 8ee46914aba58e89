"""Finds branches other than the active one, and makes one active."""

from dataclasses import replace
from typing import Literal
from uuid import UUID

from app.history.branch import Branch, place_columns, place_of
from app.history.errors import TurnNotCompleted
from app.history.rows import require_row
from app.history.sessions import Session
from app.storage.database import Connection, Executor

TurnOrRoot = UUID | Literal["root"]

_UP_TO_THE_ACTIVE_PATH = f"""
    WITH RECURSIVE walk AS (
        SELECT {place_columns("t")}, t.parent_id, t.on_path, t.thread_id
        FROM conversation_turns t WHERE t.id = $2 AND t.conversation_id = $1
        UNION ALL
        SELECT {place_columns("t")}, t.parent_id, t.on_path, t.thread_id
        FROM walk JOIN conversation_turns t ON t.id = walk.parent_id WHERE NOT walk.on_path
    )
    SELECT * FROM walk ORDER BY depth DESC
"""


async def branch_at(executor: Executor, session: Session, tip_id: UUID | None) -> Branch:
    """The branch that ends at a completed turn, hidden or not, in any thread. `None` is the root."""
    active = session.branch
    if tip_id == active.tip_id:
        return active
    rows = await executor.fetch(_UP_TO_THE_ACTIVE_PATH, session.id, tip_id) if tip_id else []
    tip = place_of(rows[0]) if rows else None
    ignored = None
    if tip and tip.ignore_set_id:
        ignored = await executor.fetchval("SELECT turn_ids FROM ignore_sets WHERE id = $1", tip.ignore_set_id)
    return replace(
        active,
        thread_id=rows[0]["thread_id"] if rows else active.thread_id,
        tip=tip,
        shared_depth=rows[-1]["depth"] if rows and rows[-1]["on_path"] else 0,
        side_ids=tuple(row["id"] for row in rows if not row["on_path"]),
        ignored=frozenset(ignored or ()),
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
        "UPDATE conversation_turns SET on_path = true WHERE id = ANY($1)", branch.side_ids
    )
    await connection.execute("UPDATE threads SET head_id = $2 WHERE id = $1", branch.thread_id, branch.tip_id)
