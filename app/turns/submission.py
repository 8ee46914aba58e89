"""Plans one request to record or open a turn, against the session as it stands."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial
from typing import Any, Literal
from uuid import UUID

from app.context.schemas import Context
from app.echo.service import ResponseDeduplicationMiddleware
from app.errors import InvalidRequest
from app.messages import codec
from app.messages.identity import identity_of
from app.messages.model import Message
from app.offload import run_sized
from app.storage.branch import Body
from app.storage.digests import Digests
from app.storage.errors import TurnErased
from app.storage.history import History
from app.storage.repositories.sessions import Session, ThreadOf, in_thread
from app.storage.repositories.threads import branch_at, busy_thread_ids, named_branch
from app.storage.repositories.turns import TurnWrite
from app.storage.repositories.user_erasures import erased_among, is_erased_since
from app.storage.repositories.waiters import live_tickets
from app.storage.rows import TurnRow, new_turn_id, require_row
from app.turns.commit import Change, Plan
from app.turns.completion import charged, complete_row, completed_write, spend_details
from app.turns.content import PreparedMessages
from app.turns.errors import EchoRejected, IdempotencyKeyReused, PlaceErased, TurnInProgress
from app.turns.events import rejection_of_whole_turn
from app.turns.inference import NotContinued, link_of
from app.turns.lock import MustWait, Waiter
from app.turns.placement import (
    Placement,
    choose_thread,
    extension_of,
    is_busy,
    keep_thread,
    place_history,
    placement_of,
    with_flags_saved,
    with_system_of,
)
from app.turns.previews import Previews, tokens_saved_by
from app.turns.reading import TurnResult
from app.turns.schemas import Intervention, Routing, TurnRequest
from app.turns.sent_history import SentHistory


@dataclass(slots=True)
class Submission:
    history: History
    echoes: ResponseDeduplicationMiddleware
    previews: Previews
    digests: Digests
    waiter: Waiter
    request: TurnRequest
    key_digest: bytes
    fingerprint: bytes
    replays_context: bool
    routing: Routing | None
    check_count: Callable[[int], None]
    _prepared: dict[tuple[int, ...], PreparedMessages] = field(default_factory=dict)
    _sent: SentHistory | None = None
    _first_seen: Session | None = None

    async def plan(self, session: Session) -> Plan[TurnResult | EchoRejected]:
        try:
            return await self._plan(session)
        except TurnErased:
            # It may be another request's open turn that was forgotten since the session was read.
            latest = await self.history.session(session.ref, self.key_digest, thread=self.request.thread)
            if latest.version == session.version:
                raise
            return await self._plan(latest)

    async def _plan(self, session: Session) -> Plan[TurnResult | EchoRejected]:
        request, database = self.request, self.history.database
        await self._refuse_if_overtaken(session)
        earlier = await self._earlier_attempt(session)
        if earlier:
            session = await in_thread(database, session, earlier.thread_id)
            if not _may_reopen(earlier, session):
                return Plan(await self._replay(session, earlier))
        with _placing():
            session, placement, others = await self._find_free_place(session, is_retry=earlier is not None)
        self.check_count(len(placement.input) + len(request.output or ()))
        if not placement.input and request.output == []:
            raise InvalidRequest(
                "All of `input` is stored already and `output` is empty, so there is no turn."
            )
        has_moved = earlier is not None and earlier.thread_id != session.thread_id
        change = Change(session, [], spans_threads=self._waits_for == "session" or has_moved)
        turn_id = earlier.id if earlier else new_turn_id()
        parent, new_input = placement.branch.tip, placement.input
        for other in others:
            write, _ = await self._interrupt(other, turn_id)
            write.row.on_path = False
            change.turns.append(write)
        open_turn = session.open_turn
        if open_turn and not open_turn.is_live:
            change.lapsed_turn_id = open_turn.id
        elif open_turn and self._waits_for != "nothing":
            write, own = await self._interrupt(session, turn_id)
            change.turns.append(write)
            if (following := _input_after(own, placement, request)) is None:
                write.row.on_path = False
            else:
                parent, new_input = write.row.node, following
                # The new turn's model sees the stored branch, and all input after it.
                placement = Placement(own.branch, own.input + following, placement.search)

        given = await self._prepare(new_input)
        row = TurnRow(
            id=turn_id,
            thread_id=session.thread_id,
            turn_number=earlier.turn_number if earlier else session.next_number,
            revision=earlier.revision + 1 if earlier else 1,
            cost_cents=earlier.cost_cents if earlier else None,
            user_id=request.user_id,
            status="PROCESSING",
            created_at=request.created_at or session.now,
            user_input_hash=given.text_hash,
        )
        given.add_to(row)
        change.images |= given.images
        if request.output is None:
            row.attach_below(parent)
            result, write = await self._open(session, row, given, placement, earlier)
        else:
            output = await self._prepare(request.output)
            change.images |= output.images
            opened = Body(given.messages, [], self._details(), given.size)
            try:
                write = await completed_write(
                    self.echoes,
                    request,
                    row,
                    opened,
                    output,
                    branch=placement.branch,
                    parent=parent,
                    now=session.now,
                    done=self.routing.intervention if self.routing else Intervention(),
                    digests=self.digests,
                    key_digest=None if earlier else self.key_digest,
                )
            except EchoRejected as echo:
                return Plan(
                    echo,
                    rejection_of_whole_turn(
                        session, self.key_digest, row, request.output, echo.verdict, self.digests
                    ),
                )
            result = TurnResult(session, row, write.body)
        if not earlier:
            write.key_digest, write.fingerprint = self.key_digest, self.fingerprint
        change.turns.append(write)
        self._note_history(change, placement, row)
        if any(turn.row.on_path for turn in change.turns):
            change.branch = placement.branch
        is_plain_opening = result.lease_id and not session.open_turn and not others
        return Plan(result, change, result.note_opening if is_plain_opening else None)

    async def _refuse_if_overtaken(self, session: Session) -> None:
        """A request that was under way when its session was purged, or its user erased, goes with them."""
        first = self._first_seen = self._first_seen or (self.routing and self.routing.found) or session
        if first.version == session.version:
            return
        database, tenant, user_id = self.history.database, session.ref.tenant, self.request.user_id
        is_purged = session.is_purged and not first.is_purged
        if is_purged or (user_id and await is_erased_since(database, tenant, user_id, first.now)):
            raise TurnErased

    async def _find_free_place(
        self, session: Session, is_retry: bool
    ) -> tuple[Session, Placement, list[Session]]:
        """The turn's thread and place, and the other threads that it interrupts. Raises if it must wait."""
        request = self.request
        if isinstance(request.parent_id, UUID) and not is_retry:
            session = await self._in_thread_of_parent(session, request.parent_id)
            if self.routing and self.routing.may_fork and (is_busy(session) or session.waiter_ids):
                session = session.in_new_thread()
        is_told = is_retry or request.thread or request.parent_id or self._is_inferred
        may_choose = request.history == "full" and not is_told
        if not may_choose:  # waiting then needs no placement
            await self._require_free(session)
        session, placement = await self._place(session, may_choose)
        busy = await self._interrupted_threads(session)
        if may_choose:
            await self._require_free(session)
            for other in () if session.is_thread_saved else busy:
                _, own = await self._open_turn(other)
                if _input_after(own, placement, request) is not None:
                    root = await branch_at(self.history.database, other, None)
                    session, placement = other, placement._replace(branch=root)
                    break
        placement = await with_flags_saved(self.history.database, placement)
        return session, placement, [other for other in busy if other.thread_id != session.thread_id]

    async def _place(self, session: Session, may_choose: bool) -> tuple[Session, Placement]:
        """The turn's thread and its place there. Unless it may choose, it starts from `session`'s thread."""
        request, history, routing = self.request, self.history, self.routing
        branch = await named_branch(history.database, session, request.parent_id)
        if branch.thread_id != session.thread_id:  # it has left its parent's thread, now or at its first try
            branch = session.branch
        if request.history == "new" or not request.input:
            return session, Placement(branch, request.input)
        if self._sent is None:
            has_commands = routing is None or routing.has_commands
            self._sent = await SentHistory.of(history, request.input, branch, has_commands=has_commands)
            if request.user_id and session.next_number == 1 and self._sent.replies():
                self._sent.erased = await erased_among(
                    history.database, session.ref.tenant, request.user_id, self._sent.digests
                )
        if self._is_inferred:
            if placement := await extension_of(history, session, self._sent):
                return session, placement
            raise NotContinued
        if may_choose:
            return await choose_thread(history, session, self._sent, may_start=routing is not None)
        if routing and not (request.thread or request.parent_id):
            return await keep_thread(history, session, self._sent)
        return session, await place_history(
            history, session, branch, self._sent, needs_reply=routing is not None
        )

    def _note_history(self, change: Change, placement: Placement, row: TurnRow) -> None:
        """Adds what the next request is recognised by."""
        search, routing = placement.search, self.routing
        if search:
            change.rewrites = search.rewrites_to_save(row)
            change.erased_messages = search.gone if search.sent.erased else ()
        if search and routing and routing.is_inferred:
            reply = row.message_digests[-1] if self.request.output else None
            tenant = change.session.ref.tenant
            change.link = link_of(
                self.digests, tenant, self.request.user_id, search.sent, self.key_digest, row.id, reply
            )

    @property
    def _is_inferred(self) -> bool:
        return self.routing is not None and self.routing.is_inferred

    @property
    def _waits_for(self) -> Literal["thread", "session", "nothing"]:
        wanted = self.routing.waits_for if self.routing else "thread"
        # A thread has room for one open turn.
        return "thread" if wanted == "nothing" and self.request.output is None else wanted

    async def _require_free(self, session: Session) -> None:
        if self._is_inferred and is_busy(session):
            raise NotContinued
        if self.request.on_busy == "interrupt" or self._waits_for == "nothing":
            return
        must_wait = is_busy(session)
        if self._waits_for == "session":
            session = replace(session, waiter_ids=await live_tickets(self.history.database, session.id))
            must_wait = must_wait or bool(await busy_thread_ids(self.history.database, session))
        if must_wait or self.waiter.ahead_in(session):
            raise MustWait(session)

    async def _interrupted_threads(self, session: Session) -> list[Session]:
        """The busy threads, if this request interrupts the whole session."""
        if self.request.on_busy != "interrupt" or self._waits_for != "session":
            return []
        database = self.history.database
        busy = [await in_thread(database, session, each) for each in await busy_thread_ids(database, session)]
        return [thread for thread in busy if thread.open_turn]

    async def _open_turn(self, session: Session) -> tuple[TurnRow, Placement]:
        assert session.open_turn is not None
        row = await require_row(self.history.database, session.id, session.open_turn.id)
        return row, await placement_of(self.history, session, row)

    async def _interrupt(self, session: Session, successor_id: UUID) -> tuple[TurnWrite, Placement]:
        """Completes the thread's open turn with no output. Also returns where that turn's input stands."""
        row, own = await self._open_turn(session)
        body = await self.history.body(row)
        complete_row(row, PreparedMessages.of([], self.digests), own.branch.tip, session.now)
        row.superseded_by = successor_id
        row.lease_digest = None
        return TurnWrite(row, body, body.encode()), own

    async def _in_thread_of_parent(self, session: Session, parent_id: UUID) -> Session:
        if parent_id == session.branch.tip_id:
            return session
        await require_row(self.history.database, session.id, parent_id)
        found = await in_thread(self.history.database, session, ThreadOf(parent_id))
        if self.request.thread not in (None, found.thread_name):
            raise InvalidRequest(
                "`parent_id` is a turn of another thread than `thread`. Leave one of them out."
            )
        return found

    async def _earlier_attempt(self, session: Session) -> TurnRow | None:
        seen = session.seen_key
        if seen is None:
            return None
        if self.fingerprint not in (seen.fingerprint, self.key_digest):
            raise IdempotencyKeyReused
        if seen.turn_id is None:
            raise TurnErased
        return await require_row(self.history.database, session.id, seen.turn_id)

    async def _replay(self, session: Session, row: TurnRow) -> TurnResult:
        result = TurnResult(session, row, await self.history.body(row), replayed=True)
        if row.status == "PROCESSING":
            lease_id = self.request.lease_id
            if lease_id is None or self.digests.of(lease_id) != row.lease_digest:
                raise TurnInProgress(str(row.id))
            result.lease_id = lease_id
        if self.replays_context and self.request.output is None and self.request.context is not None:
            result.context = await self._context(
                session, await placement_of(self.history, session, row), row.id
            )
        return result

    async def _open(
        self,
        session: Session,
        row: TurnRow,
        given: PreparedMessages,
        placement: Placement,
        earlier: TurnRow | None,
    ) -> tuple[TurnResult, TurnWrite]:
        """The context is built before anything is stored, so a budget that is too small opens nothing."""
        context = await self._context(session, placement, row.id)
        lease_id = self.request.lease_id or secrets.token_urlsafe(16)
        row.lease_digest = self.digests.of(lease_id)
        row.lease_seconds = self.request.lease_seconds
        row.opened_at = session.now
        row.lease_expires_at = session.now + timedelta(seconds=row.lease_seconds)
        body = Body(given.messages, [], self._details())
        if earlier and (drafts := (await self.history.body(earlier)).drafts):
            body.details["drafts"] = drafts
        saved = tokens_saved_by(context) if context else 0
        data = await run_sized(given.size, body.encode, is_light=True)
        write = charged(TurnWrite(row, body, data, tokens_saved=saved), self.request)
        return TurnResult(session, row, body, lease_id=lease_id, context=context), write

    async def _context(self, session: Session, placement: Placement, turn_id: UUID) -> Context | None:
        wanted = self.request.context
        if wanted is None:
            return None
        if self.routing:
            return await self.previews.prompt(session, placement, self.request, self.routing, turn_id)
        if self.request.history == "full":
            wanted = with_system_of(wanted, self.request.input)
        if self.request.user_id or any(message.role == "user" for message in placement.input):
            wanted = wanted.model_copy(
                update={"user_id": self.request.user_id}
            )  # it says whose the session is
        return await self.previews.context_at(session, placement, wanted, turn_id)

    async def _prepare(self, messages: list[Message]) -> PreparedMessages:
        """Kept, because a plan may be made again while the lock is held."""
        key = tuple(map(id, messages))
        if key not in self._prepared:
            self._prepared[key] = await run_sized(
                codec.size_of(messages), partial(PreparedMessages.of, messages, self.digests)
            )
        return self._prepared[key]

    def _details(self) -> dict[str, Any]:
        metadata = {"metadata": self.request.metadata} if self.request.metadata else {}
        return metadata | spend_details(self.request)


@contextmanager
def _placing() -> Iterator[None]:
    try:
        yield
    except TurnErased:
        raise PlaceErased from None


def _may_reopen(row: TurnRow, session: Session) -> bool:
    if row.status == "PROCESSING":
        return row.lease_expires_at is not None and row.lease_expires_at <= session.now
    return row.status == "FAILED"


def _input_after(interrupted: Placement, successor: Placement, request: TurnRequest) -> list[Message] | None:
    """The successor's own input if it follows the interrupted turn. None if it starts another branch."""
    if request.parent_id is not None:
        return None
    if request.history == "new":
        return successor.input
    count = len(interrupted.input)
    resent = successor.input[:count]
    follows = successor.branch.tip_id == interrupted.branch.tip_id and (
        list(map(identity_of, resent)) == list(map(identity_of, interrupted.input))
    )
    return successor.input[count:] if follows else None
