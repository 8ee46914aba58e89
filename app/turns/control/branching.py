"""Switches the active branch."""

from app.history.sessions import Session, ThreadOf, in_thread
from app.history.tree import TurnOrRoot, activate, named_branch
from app.jobs.queue import AFTER_A_CHANGE, enqueue
from app.storage.database import Connection
from app.turns.control.outcome import Outcome


class HeadMoved(Outcome):
    head_id: str | None


async def move_head(connection: Connection, session: Session, name: TurnOrRoot) -> HeadMoved:
    """A turn of a named thread moves only that thread's head. Any other takes the session's too."""
    if name != "root":
        session = await in_thread(connection, session, ThreadOf(name))
    branch = await named_branch(connection, session, name)
    if session.is_thread_saved and session.thread_name is None:
        await connection.execute(
            "UPDATE conversations SET head_thread_id = $2 WHERE id = $1", session.id, session.thread_id
        )
    if not branch.is_active:
        await activate(connection, branch)
        await enqueue(connection, session.id, *AFTER_A_CHANGE)
    return {
        "success": True,
        "message": f"The head is {f'turn {branch.tip.turn_number}' if branch.tip else 'the root'}.",
        "head_id": str(branch.tip.id) if branch.tip else None,
    }
