"""Takes back the active branch's last visible message."""

from dataclasses import replace
from functools import partial
from uuid import UUID

from app.memory.service import discard_derived
from app.offload import run_sized
from app.retention.erasing import Quote, drop_unused_copies, keep_digests, quote, remove_turn
from app.storage.branch import Body, visible_turns_sql
from app.storage.database import Connection
from app.storage.digests import Digests
from app.storage.history import History
from app.storage.repositories.images import with_images
from app.storage.repositories.jobs import AFTER_A_CHANGE, enqueue
from app.storage.repositories.sessions import Session
from app.storage.repositories.threads import activate, branch_at
from app.storage.repositories.turns import insert_turns
from app.storage.rows import ROW_COLUMNS, TurnRow, new_turn_id
from app.turns.content import fill_row

_ABOUT_THE_REPLY = ("echo", "gateway")  # the gateway's envelope may quote it, in logprobs
# A turn that was interrupted before it had any input has none.
_LAST_WITH_A_MESSAGE = visible_turns_sql(
    ROW_COLUMNS, "cardinality(message_digests) > 0", "ORDER BY depth DESC LIMIT 1"
)
_IS_SHARED = """
    SELECT EXISTS (
        SELECT FROM conversation_turns side JOIN conversation_turns fork ON fork.id = side.parent_id
        WHERE side.conversation_id = $1 AND NOT side.on_path AND side.status = 'COMPLETED'
            AND fork.thread_id = $3 AND fork.on_path AND fork.depth >= $2
    )
"""


async def pop(connection: Connection, session: Session, history: History, digests: Digests) -> Quote | None:
    last = await connection.fetchrow(_LAST_WITH_A_MESSAGE, *session.branch.sql_arguments)
    if last is None:
        return None
    row = TurnRow(**last)
    body = await history.body(row, via=connection)
    popped = await with_images(connection, session.id, (body.input + body.output)[-1:])
    rest = await _without_last_message(connection, session, row, body, digests)
    if await connection.fetchval(_IS_SHARED, session.id, row.depth, row.thread_id):
        await _branch_off(connection, session, row, rest)
    elif rest is None:
        await remove_turn(connection, session, row)
    else:
        await keep_digests(connection, session.id, row.message_digests[-1:])
        await _rewrite(connection, session, *rest)
    return quote(row.id, popped[0])


async def _without_last_message(
    connection: Connection, session: Session, row: TurnRow, body: Body, digests: Digests
) -> tuple[TurnRow, bytes] | None:
    kept = await with_images(connection, session.id, (body.input + body.output)[:-1])
    if not kept:
        return None
    shorter = replace(row, revision=row.revision + 1)
    details = {name: value for name, value in body.details.items() if name not in _ABOUT_THE_REPLY}
    sent = Body(kept[: len(body.input)], kept[len(body.input) :], details)
    size = body.size + (1 << 20) * len(row.image_hashes)
    data, _ = await run_sized(size, partial(fill_row, shorter, sent, digests))
    return shorter, data


async def _rewrite(connection: Connection, session: Session, row: TurnRow, data: bytes) -> None:
    await discard_derived(connection, session.id, [row.id])
    block_id = await connection.fetchval(
        "DELETE FROM conversation_turns WHERE id = $1 RETURNING archive_id", row.id
    )
    await insert_turns(connection, session.id, [(row, data)])
    await drop_unused_copies(connection, session.id, [block_id] if block_id else [])
    await connection.execute("UPDATE conversations SET archived_at = NULL WHERE id = $1", session.id)


async def _branch_off(
    connection: Connection, session: Session, shared: TurnRow, rest: tuple[TurnRow, bytes] | None
) -> None:
    """Other branches keep the turn whole, and the active one goes on from a shorter copy."""
    assert session.branch.tip is not None
    old_head = session.branch.tip
    above = await branch_at(connection, session, shared.parent_id)
    await activate(connection, above)
    head_id: UUID | None = shared.parent_id
    if rest is not None:
        row, data = rest
        head_id = new_turn_id()
        copy = replace(row, id=head_id, turn_number=session.next_number, cost_cents=None)
        copy.attach_below(above.tip)
        await insert_turns(connection, session.id, [(copy, data)])
        await connection.execute("UPDATE threads SET head_id = $2 WHERE id = $1", session.thread_id, head_id)
        await connection.execute(
            "UPDATE conversations SET turn_count = turn_count + 1,"
            " next_number = next_number + 1, archived_at = NULL WHERE id = $1",
            session.id,
        )
    await connection.execute(
        "UPDATE conversation_turns SET ignore_set_id = $2 WHERE id = $1", head_id, old_head.ignore_set_id
    )
    await connection.execute(
        "UPDATE conversation_turns SET parent_id = $3"
        " WHERE conversation_id = $1 AND status = 'PROCESSING' AND parent_id = $2",
        session.id,
        old_head.id,
        head_id,
    )
    await enqueue(connection, session.id, *AFTER_A_CHANGE)
