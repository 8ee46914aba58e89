"""The ways to write to a session. All take its lock, and all raise its version."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, Generic, NamedTuple, TypeVar
from uuid import UUID

import asyncpg
from prometheus_client import Counter

from app.jobs.broker import Nudger
from app.messages import codec
from app.storage.branch import Body, Branch
from app.storage.database import Connection, Database, Executor
from app.storage.errors import SessionNotFound, TurnErased
from app.storage.history import History
from app.storage.repositories.images import save_images
from app.storage.repositories.jobs import AFTER_A_CHANGE, enqueue_sql
from app.storage.repositories.sessions import UNSAVED, Session, SessionRef, ThreadOf, WhichThread
from app.storage.repositories.threads import activate, create_thread
from app.storage.rows import ROW_COLUMNS, ROW_FIELDS, TurnRow
from app.turns.errors import IdempotencyKeyReused, SessionBusy
from app.turns.lock import MemoryLockService

T = TypeVar("T")

_MOST_REPLANS = 200
_RAISE_VERSION = "UPDATE conversations SET version = version + 1"
_OF_SESSION = "WHERE tenant = $1 AND session_id = $2 RETURNING version"
_REPLAYS = Counter("antiecho_replays", "Retries that were answered from what was stored.")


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


@dataclass(slots=True)
class Plan(Generic[T]):
    result: T
    change: Change | None = None


class Retry(NamedTuple):
    """An Idempotency-Key, and any JSON value that says which request it stands for."""

    key: str
    request: Any


class Written(NamedTuple):
    response: Any
    replayed: bool


class SessionWriter:
    def __init__(self, history: History, locks: MemoryLockService, nudger: Nudger) -> None:
        self._history = history
        self._database = history.database
        self._locks = locks
        self._nudger = nudger

    async def write_planned(
        self,
        ref: SessionRef,
        plan: Callable[[Session], Awaitable[Plan[T]]],
        key_digest: bytes | None = None,
        *,
        thread: WhichThread = None,
    ) -> T:
        """For writes that think first. `plan` only reads, and runs again if its thread moves meanwhile.

        It starts from `thread`, and its change may go to another.
        """
        planned = await plan(await self._history.session(ref, key_digest, thread=thread))
        if planned.change is None:
            return planned.result
        async with self._locks.hold(ref):
            for _ in range(_MOST_REPLANS):
                if planned.change is None or await self._store(planned.change):
                    return planned.result
                planned = await plan(await self._history.session(ref, key_digest, thread=thread))
        raise SessionBusy("Other writes kept changing this session. Retry in a moment.")

    async def write(
        self,
        ref: SessionRef,
        operation: Callable[[Connection, Session], Awaitable[Any]],
        retry: Retry | None = None,
        *,
        create: bool = False,
        thread: WhichThread = None,
    ) -> Written:
        """Runs `operation` in one transaction under the session's row lock. It returns the JSON response.

        With a key, that response is stored and replayed. If the operation raises, nothing changes.
        It sees the session from `thread`, and voids the plans of all threads.
        """
        digests = await self._database.digests()
        key_digest = digests.of(retry.key) if retry else None
        fingerprint = digests.of(codec.canonical(retry.request)) if retry else b""
        async with self._locks.hold(ref), self._database.transaction() as connection:
            await _lock_and_raise_version(connection, ref, create)
            session = await self._history.session(ref, key_digest, thread=thread, via=connection)
            if seen := session.seen_key:
                if seen.fingerprint != fingerprint:
                    raise IdempotencyKeyReused
                if seen.response is None:
                    raise TurnErased
                _REPLAYS.inc()
                return Written(codec.decode(seen.response), replayed=True)
            response = await operation(connection, session)
            if key_digest:
                await connection.execute(
                    "INSERT INTO idempotency_keys (conversation_id, digest, fingerprint, response)"
                    " VALUES ($1, $2, $3, $4)",
                    session.id,
                    key_digest,
                    fingerprint,
                    codec.encode(response),
                )
        self._nudger.nudge()
        return Written(response, replayed=False)

    async def write_to_turn(
        self, ref: SessionRef, turn_id: UUID, operation: Callable[[Connection, Session], Awaitable[T]]
    ) -> T:
        """For an operation that changes only this turn's row, and so leaves other threads' plans standing."""
        async with self._locks.hold(ref), self._database.transaction() as connection:
            version = await connection.fetchval(f"{_RAISE_VERSION} {_OF_SESSION}", *ref)
            session = await self._history.session(ref, thread=ThreadOf(turn_id), via=connection)
            session.require_saved()
            await connection.execute(
                "UPDATE threads SET version = $2 WHERE id = $1", session.thread_id, version
            )
            return await operation(connection, session)

    async def count_replay(self, session: Session) -> None:
        _REPLAYS.inc()
        await self._database.execute(
            "UPDATE conversations SET replays = replays + 1 WHERE id = $1", session.id
        )

    async def _store(self, change: Change) -> bool:
        version = await store(self._database, change)
        if version is None:
            return False
        for turn in change.turns:
            self._history.remember(turn.row.id, turn.row.revision, turn.body)
        appended = [turn.row.node for turn in change.turns if turn.row.on_path]
        if change.switch is None:
            self._history.tails.advance(change.session.branch, version, appended)
        if appended:
            self._nudger.nudge()
        return True


async def _lock_and_raise_version(connection: Connection, ref: SessionRef, create: bool) -> None:
    if create:
        await create_conversation(connection, ref)
    found = await connection.fetchval(f"{_RAISE_VERSION}, shared_version = version + 1 {_OF_SESSION}", *ref)
    if found is None:
        raise SessionNotFound
