"""How far the workers have come with a session. Its `epoch` rises whenever text is erased."""

from typing import Literal, NamedTuple
from uuid import UUID

from app.storage.database import Connection, Executor
from app.storage.repositories.sessions import SessionRef

Progress = Literal["indexed_version", "summarized_version"]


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
        SELECT tenant, coalesce(session_id, ''), version, ARRAY(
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


async def read_epoch(executor: Executor, conversation_id: int, model: str | None = None) -> tuple[int, bool]:
    """Also whether every branch was checked for gaps in its index in this epoch, and with this model."""
    row = await executor.fetchrow(
        "SELECT epoch, checked_epoch = epoch AND checked_model IS NOT DISTINCT FROM $2"
        " FROM memory_states WHERE conversation_id = $1",
        conversation_id,
        model,
    )
    return (row[0], bool(row[1])) if row else (0, False)


async def hold_epoch(connection: Connection, conversation_id: int) -> int:
    """Keeps erasures out until a worker's transaction ends.

    Writers wait for its flush. That can't be skipped: a job may outlive a crash of Postgres, and would then
    note as done what the crash has lost.
    """
    await connection.execute("SELECT FROM conversations WHERE id = $1 FOR SHARE", conversation_id)
    epoch, _ = await read_epoch(connection, conversation_id)
    return epoch


async def raise_epoch(executor: Executor, conversation_id: int) -> None:
    await executor.execute(
        "INSERT INTO memory_states (conversation_id, epoch) VALUES ($1, 1)"
        " ON CONFLICT (conversation_id) DO UPDATE SET epoch = memory_states.epoch + 1",
        conversation_id,
    )


async def note_checked(executor: Executor, conversation_id: int, epoch: int, model: str | None) -> None:
    query = """
        INSERT INTO memory_states (conversation_id, checked_epoch, checked_model) VALUES ($1, $2, $3)
        ON CONFLICT (conversation_id) DO UPDATE SET checked_epoch = $2, checked_model = $3
    """
    await executor.execute(query, conversation_id, epoch, model)
