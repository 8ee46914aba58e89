"""Stores a planned change to a session, unless the session has moved since it was read."""

from dataclasses import dataclass, field
from operator import attrgetter
from uuid import UUID

from app.history.bodies import Body
from app.history.branch import Branch
from app.history.images import save_images
from app.history.rows import ROW_COLUMNS, ROW_FIELDS, TurnRow
from app.history.sessions import UNSAVED, Session, SessionRef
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
    turns: list[TurnWrite]
    images: dict[bytes, bytes] = field(default_factory=dict)
    lapsed_turn_id: UUID | None = None
    branch: Branch | None = None  # must be the active one before the turns are stored
    spent_key: bytes | None = None  # the digest of a key that names no turn, and is only to be recognised

    @property
    def switch(self) -> Branch | None:
        return self.branch if self.branch and not self.branch.is_active else None

    @property
    def is_plain(self) -> bool:
        """One statement stores it."""
        return len(self.turns) == 1 and not (
            self.images or self.lapsed_turn_id or self.switch or self.spent_key
        )


_row_values = attrgetter(*ROW_FIELDS)
_FIRST_ROW_PARAMETER = 10
_P = {name: f"${number}" for number, name in enumerate(ROW_FIELDS, _FIRST_ROW_PARAMETER)}
_QUEUE_WORK = enqueue_sql(
    "SELECT kind, conversation.id FROM conversation,"
    f" unnest(ARRAY{[str(kind) for kind in AFTER_A_CHANGE]}) kind WHERE {_P['on_path']}"
)
# One statement, so that the usual write is one round trip and holds the row lock for no longer.
_SAVE_TURN_IF = f"""
    WITH conversation AS (
        UPDATE conversations SET
            version = version + 1,
            turn_count = turn_count + ({_P["turn_number"]}::int >= next_number)::int,
            next_number = greatest(next_number, {_P["turn_number"]} + 1),
            head_id = CASE WHEN {_P["on_path"]} THEN {_P["id"]} ELSE head_id END,
            tokens = tokens + $5, cost_cents = cost_cents + $6, echoes = echoes + $7,
            tokens_saved = tokens_saved + $8,
            last_turn_at = greatest(last_turn_at, {_P["created_at"]}), archived_at = NULL
        WHERE id = $1 AND version = $2 AND {{}} RETURNING id
    ), turn AS (
        INSERT INTO conversation_turns (conversation_id, body, {ROW_COLUMNS})
        SELECT id, $3, {", ".join(_P.values())} FROM conversation
        ON CONFLICT (id) DO UPDATE SET body = excluded.body, archive_id = NULL,
            {", ".join(f"{name} = excluded.{name}" for name in ROW_FIELDS if name != "id")}
    ), key AS (
        INSERT INTO idempotency_keys (conversation_id, digest, fingerprint, turn_id)
        SELECT id, $9, $4, {_P["id"]} FROM conversation WHERE $4::bytea IS NOT NULL
    ), work AS ({_QUEUE_WORK})
    SELECT id FROM conversation
"""
_SAVE_TURN = _SAVE_TURN_IF.format("true")
# What the version does not vouch for. The head is compared too, as a restored backup counts versions anew.
_SAVE_FORECAST_TURN = _SAVE_TURN_IF.format(
    f"""head_id = {_P["parent_id"]}
    AND {_P["completed_at"]}::timestamptz BETWEEN now() - interval '2 s' AND now() + interval '0.1 s'
    AND NOT EXISTS (SELECT FROM idempotency_keys WHERE conversation_id = $1 AND digest = $9)
    AND NOT EXISTS (SELECT FROM waiters WHERE conversation_id = $1 AND expires_at > now())"""
)


async def store(database: Database, session: Session, change: Change) -> int | None:
    """The conversation's id, or None if another write got there first and nothing was stored."""
    if change.is_plain and session.id != UNSAVED:
        statement = _SAVE_FORECAST_TURN if session.is_forecast else _SAVE_TURN
        return await _save_turn(database, statement, session.id, session.version, change.turns[0])
    if session.is_forecast:  # only that statement checks one
        return None
    async with database.transaction() as connection:
        conversation_id = await _lock_unchanged(connection, session)
        if conversation_id is None:
            return None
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
        for version, turn in enumerate(change.turns, session.version):
            await _save_turn(connection, _SAVE_TURN, conversation_id, version, turn)
        return conversation_id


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


async def _lock_unchanged(connection: Connection, session: Session) -> int | None:
    if session.id == UNSAVED:
        return await create_conversation(connection, session.ref)
    locked: int | None = await connection.fetchval(
        "SELECT id FROM conversations WHERE id = $1 AND version = $2 FOR NO KEY UPDATE",
        session.id,
        session.version,
    )
    return locked


async def _save_turn(
    executor: Executor, statement: str, conversation_id: int, version: int, turn: TurnWrite
) -> int | None:
    saved: int | None = await executor.fetchval(
        statement,
        conversation_id,
        version,
        turn.data,
        turn.fingerprint,
        turn.row.tokens if turn.row.status == "COMPLETED" else 0,
        turn.cost_cents,
        int(turn.is_echo),
        turn.tokens_saved,
        turn.key_digest,
        *_row_values(turn.row),
    )
    return saved
