"""The ways to write to a session. All take its lock, and all raise its version."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar
from uuid import UUID

from prometheus_client import Counter

from app.history.errors import SessionNotFound, TurnErased
from app.history.reader import History
from app.history.sessions import Session, SessionRef, ThreadOf, WhichThread
from app.jobs.broker import Nudger
from app.messages import codec
from app.storage.database import Connection
from app.turns.change import Change, create_conversation, store
from app.turns.errors import IdempotencyKeyReused, SessionBusy
from app.turns.lock import MemoryLockService

T = TypeVar("T")

_MOST_REPLANS = 200
_RAISE_VERSION = "UPDATE conversations SET version = version + 1"
_OF_SESSION = "WHERE tenant = $1 AND session_id = $2 RETURNING version"
_REPLAYS = Counter("antiecho_replays", "Retries that were answered from what was stored.")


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
        appended = [turn.row.place for turn in change.turns if turn.row.on_path]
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
