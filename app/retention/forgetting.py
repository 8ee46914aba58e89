"""Hides turns at once, and erases them when the time to undo that has passed."""

from datetime import timedelta

from app.retention.erasing import drop_quotes, erase_turns, keep_digests_sql
from app.retention.errors import ForgetErased, NothingToUndo
from app.storage.database import Connection
from app.storage.repositories.jobs import AFTER_A_CHANGE, enqueue
from app.storage.repositories.sessions import Session
from app.turns.reading import timestamp
from app.turns.schemas import Outcome, count_of

EXPIRED_FORGET = "NOT erased AND erase_at <= now()"

_OLDEST_KEPT_DEPTH = """
    SELECT min(depth) FROM (
        SELECT depth FROM conversation_turns WHERE thread_id = $1 AND on_path AND forget_id IS NULL
        ORDER BY depth DESC LIMIT $2
    ) kept
"""
_HIDE = f"""
    WITH hidden AS (
        UPDATE conversation_turns SET forget_id = $2,
            lease_digest = CASE status WHEN 'COMPLETED' THEN lease_digest END,
            status = CASE status WHEN 'PROCESSING' THEN 'FAILED' ELSE status END
        WHERE conversation_id = $1 AND forget_id IS NULL
            AND (thread_id = $4 AND on_path AND depth >= $3) IS NOT TRUE
        RETURNING conversation_id, turn_number, message_digests, forget_id
    ), noted AS ({keep_digests_sql("hidden")})
    SELECT count(*) FROM hidden
"""
# Undo goes back from the newest forget, so those before an expired one are out of reach too.
_TO_ERASE = f"""
    SELECT id FROM forgets WHERE conversation_id = $1 AND NOT erased
        AND id <= (SELECT max(id) FROM forgets WHERE conversation_id = $1 AND {EXPIRED_FORGET})
"""
EXPIRED_TURNS = (
    f"SELECT id FROM conversation_turns WHERE conversation_id = $1 AND forget_id = ANY(ARRAY({_TO_ERASE}))"
)


class Forgotten(Outcome):
    forgotten_turns: int
    undo_until: str | None


class Restored(Outcome):
    restored_turns: int


async def forget(connection: Connection, session: Session, keep_last: int = 0) -> Forgotten:
    """Hides every thread, but for the last turns of the session's active branch.

    One that hides nothing leaves no step to undo.
    """
    erase_at = session.now + timedelta(seconds=session.policy.forget_undo_seconds)
    forget_id = await connection.fetchval(
        "INSERT INTO forgets (conversation_id, erase_at) VALUES ($1, $2) RETURNING id", session.id, erase_at
    )
    oldest_kept = await connection.fetchval(_OLDEST_KEPT_DEPTH, session.thread_id, keep_last)
    hidden = await connection.fetchval(_HIDE, session.id, forget_id, oldest_kept, session.thread_id)
    if hidden or not keep_last:
        await drop_quotes(connection, session.id)
    if not hidden:
        await connection.execute("DELETE FROM forgets WHERE id = $1", forget_id)
    else:
        await _count_visible(connection, session.id, -hidden)
    if erase_at <= session.now:
        await erase_expired(connection, session.id)
    return {
        "success": True,
        "message": f"Forgot {count_of(hidden, 'turn')}.",
        "forgotten_turns": hidden,
        "undo_until": timestamp(erase_at) if hidden and erase_at > session.now else None,
    }


async def undo_forget(connection: Connection, session: Session) -> Restored:
    last = await connection.fetchrow(
        "SELECT id, erased OR erase_at <= now() AS is_over FROM forgets"
        " WHERE conversation_id = $1 ORDER BY id DESC LIMIT 1",
        session.id,
    )
    if last is None:
        raise NothingToUndo
    if last["is_over"]:
        raise ForgetErased
    shown = await connection.fetchval(
        """
        WITH shown AS (
            UPDATE conversation_turns SET forget_id = NULL WHERE conversation_id = $1 AND forget_id = $2
            RETURNING id
        ), digests AS (DELETE FROM forgotten_messages WHERE conversation_id = $1 AND forget_id = $2),
        undone AS (DELETE FROM forgets WHERE id = $2)
        SELECT count(*) FROM shown
        """,
        session.id,
        last["id"],
    )
    await _count_visible(connection, session.id, shown)
    return {"success": True, "message": f"Restored {count_of(shown, 'turn')}.", "restored_turns": shown}


async def erase_expired(connection: Connection, conversation_id: int) -> int:
    """Call it under the conversation's row lock. Returns how many turns it erased."""
    turn_ids = await connection.fetchval(f"SELECT ARRAY({EXPIRED_TURNS})", conversation_id)
    if turn_ids:
        # A forget hides the start of a branch, so a turn that outlives its parent has no ancestor left.
        await erase_turns(connection, conversation_id, turn_ids, new_parent_id=None)
    await connection.execute(f"UPDATE forgets SET erased = true WHERE id IN ({_TO_ERASE})", conversation_id)
    return len(turn_ids)


async def _count_visible(connection: Connection, conversation_id: int, change: int) -> None:
    await connection.execute(
        "UPDATE conversations SET turn_count = turn_count + $2 WHERE id = $1", conversation_id, change
    )
    await enqueue(connection, conversation_id, *AFTER_A_CHANGE)
