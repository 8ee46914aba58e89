"""Stores a planned change to a session, unless its thread has moved since it was read."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from operator import attrgetter
from uuid import UUID

import asyncpg

from app.history.bodies import Body
from app.history.branch import Branch
from app.history.images import save_images
from app.history.rows import ROW_COLUMNS, ROW_FIELDS, TurnRow
from app.history.sessions import UNSAVED, Session, SessionRef
from app.history.threads import create_thread
from app.history.tree import activate
from app.jobs.queue import AFTER_A_CHANGE, enqueue_sql
from app.storage.database import Connection, Database, Executor


@dataclass(slots=True)
class TurnWrite:
    """A turn to insert or replace, and what it adds to the session's totals."""

    row: TurnRow
    body: Body
    data: bytes
    key_digest: bytes | None = None
    fingerprint: bytes | None = None  # given when the turn's key is new
    cost_cents: float = 0
    is_echo: bool = False
    tokens_saved: int = 0


@dataclass(slots=True)
class Change:
    session: Session  # as the plan saw it, from the thread that it writes to
    turns: list[TurnWrite]
    images: dict[bytes, bytes] = field(default_factory=dict)
    lapsed_turn_id: UUID | None = None
    branch: Branch | None = None  # must be the active one before the turns are stored
    spent_key: bytes | None = None  # the digest of a key that names no turn, and is only to be recognised
    spans_threads: bool = False  # a write to any thread voids it
    # Run in the same transaction after the turns are stored, with the conversation's id.
    then: list[Callable[[Connection, int], Awaitable[None]]] = field(default_factory=list)

    @property
    def switch(self) -> Branch | None:
        return self.branch if self.branch and not self.branch.is_active else None

    @property
    def is_plain(self) -> bool:
        """One statement stores it."""
        return (
            len(self.turns) == 1
            and self.session.is_thread_saved
            and not self.then
            and not (
                self.images or self.lapsed_turn_id or self.switch or self.spent_key or self.spans_threads
            )
        )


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
_STORED = _P | {"turn_number": "turn_number"}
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
            tokens = tokens + $5, cost_cents = cost_cents + $6, echoes = echoes + $7,
            tokens_saved = tokens_saved + $8,
            last_turn_at = greatest(last_turn_at, {_P["created_at"]}), archived_at = NULL
        FROM thread WHERE c.id = $1
        RETURNING c.id, c.version,
            CASE WHEN $10 THEN next_number - 1 ELSE {_P["turn_number"]} END AS turn_number
    ), turn AS (
        INSERT INTO conversation_turns (conversation_id, body, {ROW_COLUMNS})
        SELECT id, $3, {", ".join(_STORED.values())} FROM conversation
        ON CONFLICT (id) DO UPDATE SET body = excluded.body, archive_id = NULL,
            {", ".join(f"{name} = excluded.{name}" for name in ROW_FIELDS if name != "id")}
    ), key AS (
        INSERT INTO idempotency_keys (conversation_id, digest, fingerprint, turn_id)
        SELECT id, $9, $4, {_P["id"]} FROM conversation WHERE $4::bytea IS NOT NULL
    ), work AS ({_QUEUE_WORK})
    SELECT version, turn_number FROM conversation
"""
_IS_UNCHANGED = """
    SELECT CASE
        WHEN $5 THEN version = $2
        WHEN shared_version > $2 THEN false
        WHEN $6 THEN EXISTS (SELECT FROM threads WHERE id = $3 AND version <= $2)
        WHEN $4::text IS NOT NULL
            THEN NOT EXISTS (SELECT FROM threads WHERE conversation_id = $1 AND name = $4)
        ELSE $7 OR head_thread_id IS NULL
    END FROM conversations WHERE id = $1
"""
_ANY_VERSION = 2**63 - 1


async def store(database: Database, change: Change) -> int | None:
    """The session's new version, or None if another write got there first and nothing was stored.

    Each new row gets the number under which it was stored.
    """
    session = change.session
    try:
        if change.is_plain:
            return await _save_turn(database, session, session.id, session.version, change.turns[0])
        async with database.transaction() as connection:
            return await _store_in_steps(connection, change)
    except asyncpg.UniqueViolationError as error:
        if error.constraint_name != "one_write_per_key":  # its twin went to another thread
            raise
        return None


async def _store_in_steps(connection: Connection, change: Change) -> int | None:
    session = change.session
    conversation_id = await _lock_unchanged(connection, change)
    if conversation_id is None:
        return None
    if not session.is_thread_saved:
        await create_thread(connection, conversation_id, session.thread_id, session.thread_name)
    if change.lapsed_turn_id:
        await fail_lapsed_turn(connection, change.lapsed_turn_id)
    if change.spent_key:
        await connection.execute(
            "INSERT INTO idempotency_keys (conversation_id, digest, fingerprint) VALUES ($1, $2, $2)",
            conversation_id,
            change.spent_key,
        )
    await save_images(connection, conversation_id, change.images)
    if change.switch:
        await activate(connection, change.switch)
    version = None
    for turn in change.turns:
        version = await _save_turn(connection, session, conversation_id, _ANY_VERSION, turn)
    for step in change.then:
        await step(connection, conversation_id)
    return version


async def fail_lapsed_turn(connection: Connection, turn_id: UUID) -> None:
    """Its holder could still complete it, until now that another turn takes its place."""
    await connection.execute(
        "UPDATE conversation_turns SET status = 'FAILED', lease_digest = NULL WHERE id = $1", turn_id
    )


async def create_conversation(connection: Connection, ref: SessionRef) -> int | None:
    """Its id, or None if it was there already."""
    created: int | None = await connection.fetchval(
        "INSERT INTO conversations (tenant, session_id) VALUES ($1, $2) ON CONFLICT DO NOTHING RETURNING id",
        *ref,
    )
    return created


async def _lock_unchanged(connection: Connection, change: Change) -> int | None:
    """A new thread is refused if another has taken its name, or has become the session's first."""
    session = change.session
    if session.id == UNSAVED:
        return await create_conversation(connection, session.ref)
    # In a statement of its own, so that the check sees all that was committed while it waited.
    await connection.execute("SELECT FROM conversations WHERE id = $1 FOR NO KEY UPDATE", session.id)
    is_unchanged = await connection.fetchval(
        _IS_UNCHANGED,
        session.id,
        session.version,
        session.thread_id,
        session.thread_name,
        change.spans_threads,
        session.is_thread_saved,
        session.head_thread_id is not None,
    )
    return session.id if is_unchanged else None


async def _save_turn(
    executor: Executor, session: Session, conversation_id: int, version: int, turn: TurnWrite
) -> int | None:
    saved = await executor.fetchrow(
        _SAVE_TURN,
        conversation_id,
        version,
        turn.data,
        turn.fingerprint,
        turn.row.tokens if turn.row.status == "COMPLETED" else 0,
        turn.cost_cents,
        int(turn.is_echo),
        turn.tokens_saved,
        turn.key_digest,
        turn.row.turn_number >= session.next_number,
        *_row_values(turn.row),
    )
    if saved is None:
        return None
    turn.row.turn_number = saved["turn_number"]
    return int(saved["version"])
