"""Removes every copy of a turn's text. Only keyed digests of its key and its messages stay."""

from collections.abc import Sequence
from typing import Any
from uuid import UUID

from typing_extensions import TypedDict

from app.memory.service import discard_derived
from app.retention.archive import prune_blocks
from app.storage.database import Connection
from app.storage.repositories.sessions import Session, in_thread
from app.storage.repositories.threads import drop_empty_threads
from app.storage.rows import TurnRow, require_row
from app.turns.schemas import Outcome, count_of

_DROP_UNUSED_IMAGES = """
    DELETE FROM images WHERE conversation_id = $1 AND sha256 IN (
        SELECT sha256 FROM images WHERE conversation_id = $1
        EXCEPT SELECT unnest(image_hashes) FROM conversation_turns WHERE conversation_id = $1
    ) AND EXISTS (SELECT FROM images WHERE conversation_id = $1)
"""


class Quote(TypedDict):
    quoted_turn: str
    content: Any


def quote(turn_id: UUID, content: Any) -> Quote:
    return {"quoted_turn": str(turn_id), "content": content}


async def drop_quotes(connection: Connection, conversation_id: int, turn_id: UUID | None = None) -> None:
    """Of one turn, or of all. Their keys stay, and a retry gets 410."""
    await connection.execute(
        "UPDATE idempotency_keys SET response = NULL"
        " WHERE conversation_id = $1 AND substring(response FOR length($2::bytea)) = $2",
        conversation_id,
        f'{{"quoted_turn":"{turn_id or ""}'.encode(),
    )


def keep_digests_sql(turns: str) -> str:
    """Notes the messages of `turns`, so that they are recognised when a client resends them."""
    return f"""
        INSERT INTO forgotten_messages (conversation_id, digest, forget_id)
        SELECT conversation_id, digest, forget_id
        FROM {turns}, unnest(message_digests) WITH ORDINALITY AS message (digest, position)
        ORDER BY turn_number, position
    """


async def erase_session(connection: Connection, session: Session) -> Outcome:
    await discard_derived(connection, session.id, None)
    erased = await connection.fetchval(
        f"""
        WITH gone AS (
            DELETE FROM conversation_turns WHERE conversation_id = $1
            RETURNING conversation_id, turn_number, message_digests, forget_id
        ), noted AS ({keep_digests_sql("(SELECT * FROM gone WHERE forget_id IS NULL) turns")})
        SELECT count(*) FROM gone
        """,
        session.id,
    )
    for table in ("images", "archive_blocks", "ignore_sets", "threads"):
        await connection.execute(f"DELETE FROM {table} WHERE conversation_id = $1", session.id)
    await connection.execute("UPDATE forgets SET erased = true WHERE conversation_id = $1", session.id)
    await drop_quotes(connection, session.id)
    await connection.execute(
        "UPDATE conversations SET head_thread_id = NULL, turn_count = 0, tokens = 0, cost_cents = 0,"
        " echoes = 0, replays = 0, tokens_saved = 0, last_turn_at = NULL, archived_at = NULL WHERE id = $1",
        session.id,
    )
    return {"success": True, "message": f"Erased {count_of(erased, 'turn')}. The session id stays usable."}


async def delete_turn(connection: Connection, session: Session, turn_id: UUID) -> Outcome:
    row = await require_row(connection, session.id, turn_id)
    await remove_turn(connection, await in_thread(connection, session, row.thread_id), row)
    await drop_quotes(connection, session.id, turn_id)
    return {"success": True, "message": f"Erased turn {row.turn_number}."}


async def remove_turn(connection: Connection, session: Session, row: TurnRow) -> None:
    """Its children, an open one too, join its parent. A head leaves its ignore flags to the new head."""
    await keep_digests(connection, session.id, row.message_digests)
    await erase_turns(connection, session.id, [row.id], new_parent_id=row.parent_id)
    await connection.execute("UPDATE conversations SET turn_count = turn_count - 1 WHERE id = $1", session.id)
    if session.branch.tip and session.branch.tip.id == row.id:
        await connection.execute(
            "UPDATE conversation_turns SET ignore_set_id = $2 WHERE id = $1", row.parent_id, row.ignore_set_id
        )


async def keep_digests(connection: Connection, conversation_id: int, digests: Sequence[int]) -> None:
    await connection.execute(
        "INSERT INTO forgotten_messages (conversation_id, digest) SELECT $1, unnest($2::bigint[])",
        conversation_id,
        digests,
    )


async def erase_turns(
    connection: Connection, conversation_id: int, turn_ids: Sequence[UUID], new_parent_id: UUID | None
) -> None:
    """What hung below these turns, and a head that was one of them, moves to `new_parent_id`."""
    await discard_derived(connection, conversation_id, turn_ids)
    block_ids = await connection.fetchval(
        "WITH gone AS (DELETE FROM conversation_turns WHERE id = ANY($1) RETURNING archive_id)"
        " SELECT ARRAY(SELECT DISTINCT archive_id FROM gone WHERE archive_id IS NOT NULL)",
        turn_ids,
    )
    for table, pointer in (("conversation_turns", "parent_id"), ("threads", "head_id")):
        await connection.execute(
            f"UPDATE {table} SET {pointer} = $3"
            f" WHERE conversation_id = $1 AND {pointer} IN (SELECT unnest($2::uuid[]))",
            conversation_id,
            turn_ids,
            new_parent_id,
        )
    await drop_empty_threads(connection, conversation_id)
    await drop_unused_copies(connection, conversation_id, block_ids)


async def drop_unused_copies(connection: Connection, conversation_id: int, block_ids: Sequence[int]) -> None:
    """The images that no turn shows any more, and the bodies in these blocks that no turn points to."""
    await connection.execute(_DROP_UNUSED_IMAGES, conversation_id)
    await prune_blocks(connection, conversation_id, block_ids)
