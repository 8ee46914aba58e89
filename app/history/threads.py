"""A session's threads: lines of conversation that share no history."""

from typing import NamedTuple
from uuid import UUID

from app.history.sessions import Session
from app.storage.database import Connection, Executor


class ThreadState(NamedTuple):
    """`head_id` may be forgotten. `open_turn_id` is set only while that turn's lease runs."""

    id: UUID
    name: str | None
    head_id: UUID | None
    open_turn_id: UUID | None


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


async def latest_threads(executor: Executor, session: Session, limit: int | None = None) -> list[ThreadState]:
    """The one that was written last comes first."""
    return [ThreadState(*row) for row in await executor.fetch(_LATEST_FIRST, session.id, limit)]


async def busy_thread_ids(executor: Executor, session: Session) -> list[UUID]:
    """Those with an open turn whose lease runs, the newest turn first."""
    found: list[UUID] = await executor.fetchval(_BUSY, session.id)
    return found


async def create_thread(
    connection: Connection, conversation_id: int, thread_id: UUID, name: str | None
) -> None:
    """The first thread without a name holds the session's head."""
    await connection.execute(_CREATE, conversation_id, thread_id, name)


async def drop_empty_threads(connection: Connection, conversation_id: int) -> None:
    """A name is the caller's text, so it goes with the thread's last turn."""
    await connection.execute(_DROP_EMPTY, conversation_id)
