"""Moves the head, and ignores turns.

A branch ignores the set that its tip points to, and a new turn takes over its parent's.
"""

from collections.abc import Collection
from dataclasses import replace
from uuid import UUID

from app.sessions.errors import TurnNotOnBranch
from app.sessions.schemas import Flags, HeadMoved
from app.storage.branch import Branch
from app.storage.database import Connection
from app.storage.repositories import branches
from app.storage.repositories.jobs import AFTER_A_CHANGE, enqueue
from app.storage.repositories.sessions import Session, ThreadOf, in_thread
from app.storage.repositories.threads import TurnOrRoot, activate, named_branch, save_ignore_set
from app.turns.schemas import count_of


async def set_ignored(
    connection: Connection,
    session: Session,
    turn_ids: Collection[UUID],
    ignored: bool,
    branch: Branch | None = None,
) -> Flags:
    """On the active branch of the turns' thread, unless another is given."""
    named = frozenset(turn_ids)
    if branch is None:
        branch = (await in_thread(connection, session, ThreadOf(min(named)) if named else None)).branch
    on_branch = await branches.turn_ids_on(connection, unflagged(branch), named | branch.ignored)
    if strangers := named.difference(on_branch):
        await named_branch(connection, session, min(strangers))  # says so if it is unknown, erased or open
        raise TurnNotOnBranch
    flags = branch.ignored | named if ignored else branch.ignored - named
    if branch.tip and flags != branch.ignored:
        set_id = await save_ignore_set(connection, session.id, flags) if flags else None
        await branches.set_ignore_set(connection, branch.tip.id, set_id)
        await enqueue(connection, session.id, *AFTER_A_CHANGE)
    in_force = [str(turn_id) for turn_id in on_branch if turn_id in flags]
    return {
        "success": True,
        "message": f"This branch ignores {count_of(len(in_force), 'turn')}.",
        "ignored_turn_ids": in_force,
    }


def unflagged(branch: Branch) -> Branch:
    return replace(branch, ignored=frozenset())


async def move_head(connection: Connection, session: Session, name: TurnOrRoot) -> HeadMoved:
    """A turn of a named thread moves only that thread's head. Any other takes the session's too."""
    if name != "root":
        session = await in_thread(connection, session, ThreadOf(name))
    branch = await named_branch(connection, session, name)
    if session.is_thread_saved and session.thread_name is None:
        await branches.set_head_thread(connection, session.id, session.thread_id)
    if not branch.is_active:
        await activate(connection, branch)
        await enqueue(connection, session.id, *AFTER_A_CHANGE)
    return {
        "success": True,
        "message": f"The head is {f'turn {branch.tip.turn_number}' if branch.tip else 'the root'}.",
        "head_id": str(branch.tip.id) if branch.tip else None,
    }
