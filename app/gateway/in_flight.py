"""A process's running requests. Each outlives its client, so that a retry finds its result."""

import asyncio
from collections.abc import AsyncIterator, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any

from app.errors import StorageUnavailable
from app.services import Services
from app.storage.database import Database
from app.storage.repositories.leases import renew_leases
from app.turns.errors import LeaseLost
from app.turns.reading import TurnResult

_LONGEST_RENEWAL_PAUSE = 2  # also how soon a call stops once its turn is interrupted or erased
_RENEWAL_SECONDS = 3
_FAIL_SECONDS = 10


class HeldLease:
    def __init__(self, services: Services, turn: TurnResult) -> None:
        self.turn = turn
        self._services = services
        self._is_lost = False
        self._scope: asyncio.Timeout | None = None

    @asynccontextmanager
    async def while_held(self) -> AsyncIterator[None]:
        """Stops the block if the turn is interrupted or erased, and raises which of them it was."""
        try:
            async with asyncio.timeout(0 if self._is_lost else None) as self._scope:
                yield
        except TimeoutError:
            turn = self.turn
            await self._services.leases.heartbeat(turn.session.ref, turn.row.id, turn.lease_id or "")
            raise LeaseLost from None
        finally:
            self._scope = None

    def lose(self) -> None:
        if self._scope and not self._is_lost:
            self._scope.reschedule(0)
        self._is_lost = True


class InFlightRequests:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._tasks: set[asyncio.Task[None]] = set()
        self._leases: set[HeldLease] = set()
        self._database = Database(services.settings)  # a connection that requests can't use up
        self._renewing = asyncio.create_task(self._keep_renewing())

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    @contextmanager
    def renewing(self, turn: TurnResult) -> Iterator[HeldLease]:
        lease = HeldLease(self._services, turn)
        self._leases.add(lease)
        try:
            yield lease
        finally:
            self._leases.remove(lease)

    async def drain(self) -> None:
        """Lets calls finish, and fails the turns of those that take too long."""
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=self._services.settings.drain_seconds)
        late = [task for task in (*self._tasks, self._renewing) if task.cancel()]
        await asyncio.wait(late, timeout=_FAIL_SECONDS)
        await self._database.close()

    async def _keep_renewing(self) -> None:
        pause = min(self._services.settings.gateway_lease_seconds / 3, _LONGEST_RENEWAL_PAUSE)
        while True:
            await asyncio.sleep(pause)
            if leases := list(self._leases):
                with suppress(StorageUnavailable, TimeoutError):
                    digests = {lease.turn.row.id: lease.turn.row.lease_digest for lease in leases}
                    held = await asyncio.wait_for(renew_leases(self._database, digests), _RENEWAL_SECONDS)
                    for lease in leases:
                        if lease.turn.row.id not in held:
                            lease.lose()
