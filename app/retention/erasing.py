"""Removes every copy of a turn's text. Only keyed digests of its key and its messages stay."""

from collections.abc import Sequence
from uuid import UUID

from app.memory.service import discard_derived
from app.storage.database import Connection
from app.storage.repositories import branches, erasure
from app.storage.repositories.sessions import Session, in_thread
from app.storage.rows import TurnRow, require_row
from app.turns.schemas import Outcome, count_of


async def erase_session(connection: Connection, session: Session) -> Outcome:
    await discard_derived(connection, session.id, None)
    erased = await erasure.delete_all_turns(connection, session.id)
    return {"success": True, "message": f"Erased {count_of(erased, 'turn')}. The session id stays usable."}


async def delete_turn(connection: Connection, session: Session, turn_id: UUID) -> Outcome:
    row = await require_row(connection, session.id, turn_id)
    await remove_turn(connection, await in_thread(connection, session, row.thread_id), row)
    await erasure.drop_popped_messages(connection, session.id, turn_id)
    return {"success": True, "message": f"Erased turn {row.turn_number}."}


async def remove_turn(connection: Connection, session: Session, row: TurnRow) -> None:
    """Its children, an open one too, join its parent. A head leaves its ignore flags to the new head."""
    await erasure.keep_digests(connection, session.id, row.message_digests)
    await erase_turns(connection, session.id, [row.id], new_parent_id=row.parent_id)
    tokens = row.tokens if row.status == "COMPLETED" else 0
    await erasure.change_size(connection, session.id, turns=-1, tokens=-tokens)
    if session.branch.tip_id == row.id:
        await branches.set_ignore_set(connection, row.parent_id, row.ignore_set_id)


async def erase_turns(
    connection: Connection, conversation_id: int, turn_ids: Sequence[UUID], new_parent_id: UUID | None
) -> None:
    await discard_derived(connection, conversation_id, turn_ids)
    await erasure.delete_turns(connection, conversation_id, turn_ids, new_parent_id)
