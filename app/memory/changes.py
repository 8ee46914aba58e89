"""Finds the threads that a job has to look at, so that a session with many costs no more than one."""

from typing import Literal, NamedTuple
from uuid import UUID

from app.history.sessions import SessionRef
from app.storage.database import Executor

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
