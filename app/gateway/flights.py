"""A turn's model calls run apart from its request, so that a client's retry finds their result."""

import asyncio
from contextlib import suppress

import structlog

from app.errors import Problem, StorageUnavailable
from app.gateway.answer import Answer
from app.gateway.drafts import Drafts
from app.gateway.errors import TurnInterrupted
from app.gateway.model_calls import ModelCalls
from app.gateway.request import ChatRequest
from app.history.errors import TurnErased
from app.services import Services
from app.turns.errors import LeaseLost, SessionBusy, TurnAlreadyCompleted
from app.turns.requests import FailRequest
from app.turns.view import TurnResult
from app.upstream.chunks import Json

_LONGEST_RENEWAL_PAUSE = 2  # also how soon a call stops once its turn is interrupted or erased
_FAIL_SECONDS = 5

_log = structlog.get_logger()


class Flight:
    """`chunks` gets what a stream may send at once, and None when `task` is done."""

    def __init__(
        self, services: Services, chat: ChatRequest, turn: TurnResult, caller_key: str | None
    ) -> None:
        self._services = services
        self._ref, self._lease_id = turn.session.ref, turn.lease_id or ""
        self._calls = ModelCalls(services.upstream, chat, caller_key)
        self.turn_id = turn.row.id
        self.chunks: asyncio.Queue[Json | None] = asyncio.Queue()
        self.drafts = Drafts(services, chat, turn, self._calls, self.chunks.put_nowait)
        self.task = asyncio.create_task(self._fly())
        self.task.add_done_callback(lambda _: self.chunks.put_nowait(None))

    async def _fly(self) -> Answer | Problem:
        """A problem is returned, because there may be nobody left to raise it to."""
        try:
            return await self._answer_under_lease()
        except LeaseLost:
            await self._fail(TurnInterrupted.code)
            return TurnInterrupted()
        except Problem as problem:
            await self._fail(problem.code)
            return problem
        except BaseException as error:
            await self._fail(
                "server_stopped" if isinstance(error, asyncio.CancelledError) else "server_error"
            )
            raise

    async def _answer_under_lease(self) -> Answer:
        pause = min(self._services.settings.gateway_lease_seconds / 3, _LONGEST_RENEWAL_PAUSE)
        answering = asyncio.create_task(self.drafts.answer())
        try:
            while not (await asyncio.wait([answering], timeout=pause))[0]:
                with suppress(StorageUnavailable, SessionBusy, TurnAlreadyCompleted):
                    await self._services.leases.heartbeat(self._ref, self.turn_id, self._lease_id)
            return answering.result()
        finally:
            if answering.cancel():
                await asyncio.wait([answering], timeout=_FAIL_SECONDS)

    async def _fail(self, reason: str) -> None:
        _log.warning("gateway_turn_failed", turn_id=str(self.turn_id), reason=reason)
        leases = self._services.leases
        request = FailRequest(lease_id=self._lease_id, reason=reason, **dict(self._calls.spend))
        with suppress(Problem, TimeoutError):  # then the lease runs out by itself
            async with asyncio.timeout(_FAIL_SECONDS):
                try:
                    await leases.fail(self._ref, self.turn_id, request, caught_echo=self.drafts.caught_echo)
                except (LeaseLost, TurnErased):
                    if request.cost_cents:
                        await leases.add_cost(self._ref, self.turn_id, request.cost_cents)


class Flights:
    """Those of one process."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Answer | Problem]] = set()

    def add(self, flight: Flight) -> Flight:
        self._tasks.add(flight.task)
        flight.task.add_done_callback(self._tasks.discard)
        return flight

    async def drain(self, seconds: float) -> None:
        """Lets calls finish, and fails the turns of those that take too long."""
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=seconds)
        if late := [task for task in self._tasks if task.cancel()]:
            await asyncio.wait(late, timeout=2 * _FAIL_SECONDS)
