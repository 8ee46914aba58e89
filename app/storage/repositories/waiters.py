"""Tickets of the requests that wait for an open turn. A lower one comes first, and each lapses by itself."""

from uuid import UUID

from app.storage.database import Executor

_EXPIRY = "now() + interval '5 s'"
_LIVE = "FROM waiters WHERE conversation_id = $1 AND expires_at > now()"
_TAKE = f"""
    WITH dead AS (DELETE FROM waiters WHERE conversation_id = $1 AND expires_at < now() - interval '1 h')
    INSERT INTO waiters (conversation_id, thread_id, expires_at)
    SELECT $1, $2, {_EXPIRY} WHERE (SELECT count(*) {_LIVE}) < $3 RETURNING id
"""
_RENEW = f"UPDATE waiters SET thread_id = $2, expires_at = {_EXPIRY} WHERE id = $1"


async def live_tickets(executor: Executor, conversation_id: int) -> tuple[int, ...]:
    return tuple(row["id"] for row in await executor.fetch(f"SELECT id {_LIVE}", conversation_id))


async def take_ticket(
    executor: Executor, conversation_id: int, thread_id: UUID | None, most: int
) -> int | None:
    """None if `most` requests wait already."""
    ticket: int | None = await executor.fetchval(_TAKE, conversation_id, thread_id, most)
    return ticket


async def renew_ticket(executor: Executor, ticket: int, thread_id: UUID | None) -> None:
    await executor.execute(_RENEW, ticket, thread_id)


async def drop_ticket(executor: Executor, ticket: int) -> None:
    await executor.execute("DELETE FROM waiters WHERE id = $1", ticket)
