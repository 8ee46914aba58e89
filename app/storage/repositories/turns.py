"""Writes turns, and lists their rows. `app.storage.history` reads branches and bodies."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from operator import attrgetter
from typing import NamedTuple
from uuid import UUID

import asyncpg

from app.storage.branch import Body
from app.storage.database import Connection, Executor
from app.storage.digests import name_digest_sql
from app.storage.paging import Page, Paging
from app.storage.repositories.events import NewEvent
from app.storage.repositories.jobs import AFTER_A_CHANGE, enqueue_sql
from app.storage.repositories.sessions import UNSAVED, Session
from app.storage.repositories.statistics import count_sql
from app.storage.repositories.users import owner_sql
from app.storage.rows import ROW_COLUMNS, ROW_FIELDS, TurnRow

_ANY_VERSION = 2**63 - 1
_row_values = attrgetter(*ROW_FIELDS)
_FIRST_ROW_PARAMETER = 11
_P = {name: f"${number}" for number, name in enumerate(ROW_FIELDS, _FIRST_ROW_PARAMETER)}
_QUEUE_WORK = enqueue_sql(
    "SELECT kind, conversation.id FROM conversation,"
    f" unnest(ARRAY{[str(kind) for kind in AFTER_A_CHANGE]}) kind WHERE {_P['on_path']}"
)
# A thread is longer than one turn if its head, or its open turn, has a parent that is not forgotten.
_TAKES_THE_HEAD = f"""
    {_P["on_path"]} AND thread.name IS NULL AND c.head_thread_id <> thread.id AND (
        EXISTS (SELECT FROM conversation_turns WHERE id = {_P["parent_id"]} AND forget_id IS NULL)
        OR NOT EXISTS (
            SELECT FROM conversation_turns WHERE forget_id IS NULL AND id = ANY(ARRAY(
                SELECT head.parent_id FROM threads JOIN conversation_turns head ON head.id = threads.head_id
                WHERE threads.id = c.head_thread_id
                UNION ALL
                SELECT parent_id FROM conversation_turns
                WHERE conversation_id = $1 AND thread_id = c.head_thread_id AND status = 'PROCESSING'
            ))
        )
    )
"""
_COUNT = count_sql(
    "conversation WHERE $7 > 0 OR $6::float > 0 OR $8::bigint > 0",
    at=_P["created_at"],
    turns="$7::int",
    cost_cents="$6",
    tokens_saved="$8",
)
_STORED = _P | {"turn_number": "turn_number"}
_OWNER = owner_sql(_P["user_id"], _P["has_user_message"])
_INTO_CONVERSATION = f"""
    turn AS (
        INSERT INTO conversation_turns (conversation_id, body, {ROW_COLUMNS})
        SELECT id, $3, {", ".join(_STORED.values())} FROM conversation
        ON CONFLICT (id) DO UPDATE SET body = excluded.body, archive_id = NULL,
            {", ".join(f"{name} = excluded.{name}" for name in ROW_FIELDS if name != "id")}
    ), key AS (
        INSERT INTO idempotency_keys (conversation_id, digest, fingerprint, turn_id)
        SELECT id, $9, $4, {_P["id"]} FROM conversation WHERE $4::bytea IS NOT NULL
    ), work AS ({_QUEUE_WORK}), counted AS ({_COUNT})
    SELECT id, version, turn_number FROM conversation
"""
# One statement, so that the usual write is one round trip and holds the row lock for no longer. A new turn
# ($10) gets its number here, since other threads take numbers while it is planned.
_SAVE_TURN = f"""
    WITH locked AS (
        SELECT version + 1 AS version FROM conversations WHERE id = $1 AND shared_version <= $2
        FOR NO KEY UPDATE
    ), thread AS (
        UPDATE threads SET version = locked.version,
            head_id = CASE WHEN {_P["on_path"]} THEN {_P["id"]} ELSE head_id END
        FROM locked WHERE id = {_P["thread_id"]} AND threads.version <= $2 RETURNING id, name, threads.version
    ), conversation AS (
        UPDATE conversations c SET
            version = thread.version,
            turn_count = turn_count + $10::bool::int, next_number = next_number + $10::bool::int,
            head_thread_id = CASE WHEN {_TAKES_THE_HEAD} THEN thread.id ELSE head_thread_id END,
            tokens = tokens + $5, cost_cents = cost_cents + $6,
            tokens_saved = tokens_saved + $8, (is_shared, owner_id) = ({_OWNER}),
            last_turn_at = greatest(last_turn_at, {_P["created_at"]}), archived_at = NULL
        FROM thread WHERE c.id = $1
        RETURNING c.id, c.tenant, c.version,
            CASE WHEN $10 THEN next_number - 1 ELSE {_P["turn_number"]} END AS turn_number
    ), {_INTO_CONVERSATION}
"""
# The same for a session's first turn. $1 and $2 are then its tenant and its id, and $10 the thread's name.
_SAVE_FIRST_TURN = f"""
    WITH conversation AS (
        INSERT INTO conversations (
            tenant, session_id, id_digest, version, turn_count, next_number, head_thread_id,
            tokens, cost_cents, tokens_saved, is_shared, owner_id, last_turn_at
        )
        SELECT $1, $2, {name_digest_sql("$1", "$2")}, 1, 1, 2,
            CASE WHEN $10::text IS NULL THEN {_P["thread_id"]}::uuid END,
            $5, $6, $8, {_OWNER}, {_P["created_at"]}
        FROM (SELECT false AS is_shared, NULL::text AS owner_id) before
        ON CONFLICT DO NOTHING RETURNING id, tenant, version, {_P["turn_number"]}::int AS turn_number
    ), thread AS (
        INSERT INTO threads (id, conversation_id, name, version, head_id)
        SELECT {_P["thread_id"]}, id, $10, version, CASE WHEN {_P["on_path"]} THEN {_P["id"]}::uuid END
        FROM conversation
    ), {_INTO_CONVERSATION}
"""
_ADD_COST = f"""
    WITH turn AS (
        UPDATE conversation_turns SET cost_cents = coalesce(cost_cents, 0) + $3
        WHERE conversation_id = $1 AND id = $2 RETURNING id
    ), session AS (
        UPDATE conversations SET cost_cents = cost_cents + $3 WHERE id = $1 AND EXISTS (SELECT FROM turn)
        RETURNING tenant
    ) {count_sql("session", cost_cents="$3")}
"""


class KeyTaken(Exception):
    """A twin of the request has stored its turn in another thread."""


class Saved(NamedTuple):
    conversation_id: int
    version: int


@dataclass(slots=True)
class TurnWrite:
    """A turn to insert or replace, and what it adds to the session's totals."""

    row: TurnRow
    body: Body
    data: bytes
    key_digest: bytes | None = None
    fingerprint: bytes | None = None  # given when the turn's key is new
    cost_cents: float = 0
    tokens_saved: int = 0
    events: list[NewEvent] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.row.has_drafts = bool(self.body.drafts)


async def save_turn(
    executor: Executor,
    session: Session,
    conversation_id: int,
    turn: TurnWrite,
    if_version: int = _ANY_VERSION,
) -> Saved | None:
    """Stores the turn, its key, its jobs and its counts, and gives a new row its number.

    A conversation that is `UNSAVED` is stored with it. None if the thread has changed since `if_version`,
    or the conversation exists by now.
    """
    is_first = conversation_id == UNSAVED
    try:
        saved = await executor.fetchrow(
            _SAVE_FIRST_TURN if is_first else _SAVE_TURN,
            *(session.ref if is_first else (conversation_id, if_version)),
            turn.data,
            turn.fingerprint,
            turn.row.tokens if turn.row.status == "COMPLETED" else 0,
            turn.cost_cents,
            int(turn.row.status == "COMPLETED"),
            turn.tokens_saved,
            turn.key_digest,
            session.thread_name if is_first else turn.row.turn_number >= session.next_number,
            *_row_values(turn.row),
        )
    except asyncpg.UniqueViolationError as error:
        if error.constraint_name == "one_write_per_key":
            raise KeyTaken from error
        raise
    if saved is None:
        return None
    turn.row.turn_number = saved["turn_number"]
    return Saved(saved["id"], saved["version"])


async def insert_turns(
    connection: Connection, conversation_id: int, turns: Iterable[tuple[TurnRow, bytes]]
) -> None:
    await connection.copy_records_to_table(
        "conversation_turns",
        columns=["conversation_id", "body", *ROW_FIELDS],
        records=[(conversation_id, data, *_row_values(row)) for row, data in turns],
    )


async def fail_lapsed_turn(connection: Connection, turn_id: UUID) -> None:
    """Its holder could still complete it, until now that another turn takes its place."""
    await connection.execute(
        "UPDATE conversation_turns SET status = 'FAILED', lease_digest = NULL WHERE id = $1", turn_id
    )


async def renew_lease(executor: Executor, turn_id: UUID, until: datetime) -> None:
    await executor.execute(
        "UPDATE conversation_turns SET lease_expires_at = $2 WHERE id = $1", turn_id, until
    )


async def add_turn_cost(executor: Executor, conversation_id: int, turn_id: UUID, cents: float) -> None:
    await executor.execute(_ADD_COST, conversation_id, turn_id, cents)


async def not_forgotten(executor: Executor, turn_ids: Collection[UUID]) -> list[UUID]:
    query = "SELECT id FROM conversation_turns WHERE id = ANY($1) AND forget_id IS NULL"
    return [row["id"] for row in await executor.fetch(query, turn_ids)]


async def page_of_turns(
    executor: Executor, conversation_id: int, thread_id: UUID | None, paging: Paging, *, whole_tree: bool
) -> Page[TurnRow]:
    """A thread's active branch in its own order, or by turn number the whole tree of one or all threads."""
    position, scope = "depth", "thread_id = $3 AND on_path"
    if whole_tree:
        position, scope = "turn_number", "thread_id = coalesce($3, thread_id)"
    rows = await executor.fetch(
        f"SELECT {ROW_COLUMNS} FROM conversation_turns"
        f" WHERE conversation_id = $1 AND forget_id IS NULL AND {scope} AND {paging.sql(position, '$2')}",
        conversation_id,
        paging.bound,
        thread_id,
    )
    return paging.page([TurnRow(**row) for row in rows], [row[position] for row in rows])
