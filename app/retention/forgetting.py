"""Hides turns at once, and erases them when the time to undo that has passed."""

from datetime import timedelta

from app.retention.erasing import erase_turns
from app.retention.errors import ForgetErased, NothingToUndo
from app.retention.schemas import Forgotten, Restored
from app.storage.database import Connection
from app.storage.repositories import erasure, events, forgets
from app.storage.repositories.jobs import AFTER_A_CHANGE, enqueue
from app.storage.repositories.sessions import Session
from app.turns.reading import timestamp
from app.turns.schemas import count_of


async def forget(connection: Connection, session: Session, keep_last: int = 0) -> Forgotten:
    """Hides every thread, but for the last turns of the session's active branch.

    One that hides nothing leaves no step to undo.
    """
    erase_at = session.now + timedelta(seconds=session.policy.forget_undo_seconds)
    hidden = await forgets.hide_turns(connection, session, keep_last, erase_at)
    if hidden or not keep_last:
        await erasure.drop_popped_messages(connection, session.id)
        await events.drop_opening_drafts(connection, session.id)
    if hidden:
        await enqueue(connection, session.id, *AFTER_A_CHANGE)
    if erase_at <= session.now:
        await erase_expired(connection, session.id)
    return {
        "success": True,
        "message": f"Forgot {count_of(hidden, 'turn')}.",
        "forgotten_turns": hidden,
        "undo_until": timestamp(erase_at) if hidden and erase_at > session.now else None,
    }


async def undo_forget(connection: Connection, session: Session) -> Restored:
    last = await forgets.last_forget(connection, session.id)
    if last is None:
        raise NothingToUndo
    if last.is_final:
        raise ForgetErased
    shown = await forgets.restore_turns(connection, session.id, last.id)
    await enqueue(connection, session.id, *AFTER_A_CHANGE)
    return {"success": True, "message": f"Restored {count_of(shown, 'turn')}.", "restored_turns": shown}


async def erase_expired(connection: Connection, conversation_id: int) -> int:
    """Call it under the conversation's row lock. Returns how many turns it erased."""
    turn_ids = await forgets.expired_turn_ids(connection, conversation_id)
    if turn_ids:
        # A forget hides the start of a branch, so a turn that outlives its parent has no ancestor left.
        await erase_turns(connection, conversation_id, turn_ids, new_parent_id=None)
    await forgets.mark_expired_erased(connection, conversation_id)
    return len(turn_ids)
