"""Records or opens a turn, once for each key, and lets its holder complete, fail or keep an open one."""

from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any
from uuid import UUID

from app.echo.service import ResponseDeduplicationMiddleware
from app.errors import InvalidRequest
from app.messages import codec
from app.offload import run_sized
from app.settings import Settings
from app.storage.branch import Body
from app.storage.database import Connection, Executor
from app.storage.history import History
from app.storage.repositories.sessions import Session, SessionRef, ThreadOf
from app.storage.repositories.turns import TurnWrite, add_turn_cost, renew_lease
from app.storage.rows import TurnRow, require_row
from app.turns.commit import Change, Plan, SessionWriter
from app.turns.completion import charged, completed_write, count_completed, spend_details
from app.turns.content import PreparedMessages
from app.turns.errors import EchoRejected, LeaseLost, TurnAlreadyCompleted
from app.turns.events import events_of_failed, rejection_in_open_turn, with_drafts, without_delivered
from app.turns.inference import is_inferred
from app.turns.lock import IsAbandoned, MustWait, Waiter
from app.turns.placement import branch_before
from app.turns.previews import Previews
from app.turns.reading import Opening, TurnResult
from app.turns.schemas import EMPTY_TURN, CompleteRequest, FailRequest, Intervention, Routing, TurnRequest
from app.turns.submission import Submission

_NOTHING_DONE = Intervention()


class TurnRecorder:
    def __init__(
        self,
        settings: Settings,
        history: History,
        writer: SessionWriter,
        echoes: ResponseDeduplicationMiddleware,
        previews: Previews,
    ) -> None:
        self._settings = settings
        self._history = history
        self._writer = writer
        self._echoes = echoes
        self._previews = previews

    async def submit(
        self,
        ref: SessionRef,
        key: str | bytes,
        request: TurnRequest,
        is_abandoned: IsAbandoned | None = None,
        *,
        replays_context: bool = True,
        routing: Routing | None = None,
        seen: Session | None = None,
    ) -> TurnResult:
        """`key` is the caller's Idempotency-Key, or a digest that the gateway made.

        `seen` is the session, if it has just been read with this key and from the request's thread.
        """
        database = self._history.database
        digests = await database.digests()
        key_digest = key if isinstance(key, bytes) else digests.of(key)
        if isinstance(key, bytes) and request.output is None:
            fingerprint = key  # it was made from the request, so it can't stand for another
        else:
            # The gateway works out the parent itself, and for a retry it may find another.
            keyed = request.model_copy(update={"parent_id": None}) if routing else request
            fingerprint = digests.of(request_content(keyed))
        wait_seconds = request.wait_seconds if request.on_busy == "wait" else 0
        waiter = Waiter(database, wait_seconds, self._settings.max_waiters_per_session, is_abandoned)
        submission = Submission(
            history=self._history,
            echoes=self._echoes,
            previews=self._previews,
            digests=digests,
            waiter=waiter,
            request=request,
            key_digest=key_digest,
            fingerprint=fingerprint,
            replays_context=replays_context,
            routing=routing,
            check_count=partial(check_message_count, self._settings),
        )
        try:
            while True:
                try:
                    result = await self._writer.write_planned(
                        ref,
                        submission.plan,
                        key_digest,
                        thread=request.thread,
                        seen=seen,
                        expects_no_rival=seen is not None,
                    )
                    return await _counted(self._writer, result)
                except MustWait as busy:
                    seen = None
                    await waiter.wait(busy.session)
        finally:
            await waiter.leave()


def request_content(request: TurnRequest) -> bytes:
    """What a key stands for. Its digest is stored as the fingerprint, so it must never change."""
    parent = None if request.parent_id is None else str(request.parent_id)
    thread = [] if request.thread is None else [request.thread]
    user = [] if request.user_id is None else [{"user_id": request.user_id}]
    return codec.canonical([request.input, request.output, parent, *thread, *user])


def check_message_count(settings: Settings, count: int) -> None:
    if count > settings.max_messages_per_turn:
        raise InvalidRequest(
            f"A turn takes at most {settings.max_messages_per_turn} messages, and this one has {count}. "
            "Split it, or raise ANTIECHO_MAX_MESSAGES_PER_TURN."
        )


class Leases:
    def __init__(
        self,
        settings: Settings,
        history: History,
        writer: SessionWriter,
        echoes: ResponseDeduplicationMiddleware,
    ) -> None:
        self._settings = settings
        self._history = history
        self._database = history.database
        self._writer = writer
        self._echoes = echoes

    async def complete(
        self,
        ref: SessionRef,
        turn_id: UUID,
        request: CompleteRequest,
        details: dict[str, Any] | None = None,
        done: Intervention | None = None,
        opening: Opening | None = None,
    ) -> TurnResult:
        """`details` are kept in the turn's body. A caller with `done` keeps its rejected drafts itself.

        `opening` spares all reads. If anything has happened since, the commit is refused and planned anew.
        """
        seen = opening.session_now() if opening else None
        check_message_count(self._settings, len(request.output))
        digests = await self._database.digests()
        size = codec.size_of(request.output)
        output = await run_sized(size, partial(PreparedMessages.of, request.output, digests))

        async def plan(session: Session) -> Plan[TurnResult | EchoRejected]:
            if opening and session is seen:
                row = replace(opening.row)
            else:
                row = await _held_row(self._database, session, turn_id, digests.of(request.lease_id))
            opened = await self._history.body(row)
            if row.status == "FAILED":
                raise LeaseLost
            if row.status == "COMPLETED":
                if codec.canonical(opened.output) != codec.canonical(output.messages):
                    raise TurnAlreadyCompleted
                return Plan(TurnResult(session, row, opened, replayed=True))
            if not opened.input and not output.messages:
                raise InvalidRequest(f"{EMPTY_TURN}. Give an output, or fail the turn.")
            branch = await branch_before(self._database, session, row)
            row.revision += 1
            opened = Body(opened.input, [], opened.details | (details or {}), opened.size)
            try:
                write = await completed_write(
                    self._echoes,
                    request,
                    replace(row),
                    opened if done else without_delivered(opened, request.output),
                    output,
                    branch=branch,
                    parent=branch.tip,
                    now=session.now,
                    done=done or _NOTHING_DONE,
                    digests=digests,
                )
            except EchoRejected as echo:
                if done:
                    raise
                echoes = [*request.earlier_echoes, echo.verdict]
                return Plan(
                    echo, rejection_in_open_turn(session, row, opened, request.output, echoes, digests)
                )
            change = Change(session, [write], output.images, branch=branch)
            if is_inferred(ref) and output.message_digests:
                change.linked_reply = output.message_digests[-1]
            return Plan(TurnResult(session, write.row, write.body), change)

        result = await self._writer.write_planned(
            ref, plan, thread=ThreadOf(turn_id), seen=seen, expects_no_rival=True
        )
        return await _counted(self._writer, result)

    async def fail(
        self,
        ref: SessionRef,
        turn_id: UUID,
        request: FailRequest,
        key: str | None = None,
        *,
        done: Intervention = _NOTHING_DONE,
    ) -> TurnResult:
        """The key keeps a late retry from failing a later attempt under the same `lease_id`."""
        digests = await self._database.digests()
        lease_digest = digests.of(request.lease_id)
        # In a space of its own, since a caller may send the key that opened the turn.
        key_digest = None if key is None else digests.of(f"fail\0{turn_id}\0{key}")

        async def plan(session: Session) -> Plan[TurnResult]:
            if session.seen_key:
                row = await require_row(self._database, session.id, turn_id)
                return Plan(TurnResult(session, row, await self._history.body(row), replayed=True))
            row = await _held_row(self._database, session, turn_id, lease_digest)
            opened = await self._history.body(row)
            if row.status == "COMPLETED":
                raise TurnAlreadyCompleted
            if row.status == "FAILED":
                return Plan(TurnResult(session, row, opened, replayed=True))
            row = replace(row, status="FAILED", revision=row.revision + 1)
            details = opened.details | spend_details(request) | {"fail_reason": request.reason}
            body = with_drafts(Body(opened.input, [], details), done.drafts)
            events = events_of_failed(row, done, digests)
            write = charged(TurnWrite(row, body, body.encode(), events=events), request)
            return Plan(TurnResult(session, row, body), Change(session, [write], spent_key=key_digest))

        return await self._writer.write_planned(ref, plan, key_digest, thread=ThreadOf(turn_id))

    async def add_cost(self, ref: SessionRef, turn_id: UUID, cents: float) -> None:
        """What a holder spent on a turn that it has lost. An erased turn has no account left."""

        async def add(connection: Connection, session: Session) -> None:
            await add_turn_cost(connection, session.id, turn_id, cents)

        await self._writer.write_to_turn(ref, turn_id, add)

    async def heartbeat(self, ref: SessionRef, turn_id: UUID, lease_id: str) -> TurnResult:
        lease_digest = (await self._database.digests()).of(lease_id)

        async def renew(connection: Connection, session: Session) -> TurnResult:
            row = await _held_row(connection, session, turn_id, lease_digest)
            if row.status != "PROCESSING":
                raise TurnAlreadyCompleted if row.status == "COMPLETED" else LeaseLost
            row.lease_expires_at = session.now + timedelta(seconds=row.lease_seconds or 0)
            await renew_lease(connection, row.id, row.lease_expires_at)
            return TurnResult(session, row, await self._history.body(row, via=connection), lease_id=lease_id)

        return await self._writer.write_to_turn(ref, turn_id, renew)


async def _counted(writer: SessionWriter, result: TurnResult | EchoRejected) -> TurnResult:
    if isinstance(result, EchoRejected):
        raise result
    if result.replayed:
        await writer.count_replay(result.session)
    elif result.row.status == "COMPLETED":
        count_completed(result.body)
    return result


async def _held_row(executor: Executor, session: Session, turn_id: UUID, lease_digest: bytes) -> TurnRow:
    """A lease that ran out still holds its turn, until another write takes its thread."""
    if not session.is_purged:  # its holder is told that the turn was erased
        session.require_saved()
    row = await require_row(executor, session.id, turn_id)
    if row.opened_at is None and row.status == "COMPLETED":
        raise TurnAlreadyCompleted
    if row.lease_digest != lease_digest:
        raise LeaseLost
    return row
