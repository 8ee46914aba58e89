"""The line behind a thread's open turn: first come, first served, across processes."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from time import monotonic
from uuid import UUID

from app.errors import StorageUnavailable
from app.history.sessions import Session
from app.storage.database import Database
from app.turns.errors import SessionBusy

IsAbandoned = Callable[[], Awaitable[bool]]

_TICKET_SECONDS = 5
_RENEW_SECONDS = 1.5
_SHORTEST_PAUSE = 0.01
_LONGEST_PAUSE_IN_FRONT = 0.1
_LONGEST_PAUSE = 0.5


class MustWait(Exception):
    def __init__(self, session: Session) -> None:
        self.session = session


async def with_all_waiters(database: Database, session: Session) -> Session:
    """For a request that waits for the whole session, and so stands behind the waiters of every thread."""
    line = await database.fetchval(
        "SELECT ARRAY(SELECT id FROM waiters WHERE conversation_id = $1 AND expires_at > now())", session.id
    )
    return replace(session, waiter_ids=tuple(line))


class Waiter:
    """One request's place in the line. It takes a ticket only once it has to wait."""

    def __init__(
        self, database: Database, seconds: float, max_waiters: int, is_abandoned: IsAbandoned | None
    ) -> None:
        self._database = database
        self._seconds = seconds
        self._max_waiters = max_waiters
        self._is_abandoned = is_abandoned
        self._started = self._renewed = monotonic()
        self._ticket: int | None = None
        self._thread_id: UUID | None = None

    def ahead_in(self, session: Session) -> int:
        return sum(self._ticket is None or other < self._ticket for other in session.waiter_ids)

    async def wait(self, session: Session) -> None:
        """Returns when it is time to look at the session again."""
        waited = monotonic() - self._started
        if waited >= self._seconds:
            raise SessionBusy(
                "Another turn is open in this session. Retry later, allow more `wait_seconds`, "
                'use another `thread`, or set `on_busy` to "interrupt".'
            )
        last_thread_id, self._thread_id = (
            self._thread_id,
            session.thread_id if session.is_thread_saved else None,
        )
        if self._ticket is None:
            await self._take_ticket(session)
        elif monotonic() - self._renewed > _RENEW_SECONDS or self._thread_id != last_thread_id:
            await self._renew_ticket()
        pause = min(_SHORTEST_PAUSE + waited / 20, _LONGEST_PAUSE_IN_FRONT) + 0.01 * self.ahead_in(session)
        await asyncio.sleep(min(pause, _LONGEST_PAUSE, self._seconds - waited))
        if self._is_abandoned and await self._is_abandoned():
            raise SessionBusy("The caller left while it waited for the open turn.")

    async def leave(self) -> None:
        if self._ticket is not None:
            with suppress(StorageUnavailable):  # the ticket lapses by itself
                await self._database.execute("DELETE FROM waiters WHERE id = $1", self._ticket)

    async def _take_ticket(self, session: Session) -> None:
        self._renewed = monotonic()
        self._ticket = await self._database.fetchval(
            f"""
            WITH dead AS (
                DELETE FROM waiters WHERE conversation_id = $1 AND expires_at < now() - interval '1 h'
            )
            INSERT INTO waiters (conversation_id, thread_id, expires_at)
            SELECT $1, $3, now() + interval '{_TICKET_SECONDS} s'
            WHERE (SELECT count(*) FROM waiters WHERE conversation_id = $1 AND expires_at > now()) < $2
            RETURNING id
            """,
            session.id,
            self._max_waiters,
            self._thread_id,
        )
        if self._ticket is None:
            raise SessionBusy(
                f"{self._max_waiters} requests already wait for this session's open turn. Retry later."
            )

    async def _renew_ticket(self) -> None:
        self._renewed = monotonic()
        await self._database.execute(
            f"UPDATE waiters SET thread_id = $2, expires_at = now() + interval '{_TICKET_SECONDS} s'"
            " WHERE id = $1",
            self._ticket,
            self._thread_id,
        )
