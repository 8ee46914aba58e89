"""Answers about the next turn that store nothing: its prompt, and the verdict on a draft."""

from collections.abc import Awaitable, Callable, Collection
from uuid import UUID

from app.context.errors import BudgetTooSmall
from app.context.schemas import Asker, Context, ContextRequest
from app.context.service import ContextWindowManager
from app.echo.schemas import Verdict
from app.echo.service import ResponseDeduplicationMiddleware
from app.messages.model import Message
from app.storage.branch import Body, Branch
from app.storage.history import History
from app.storage.repositories.images import take_images
from app.storage.repositories.search import own_sessions
from app.storage.repositories.sessions import Session, SessionRef, ThreadOf
from app.storage.repositories.threads import named_branch
from app.turns.alignment import Search
from app.turns.placement import (
    Placement,
    choose_thread,
    pending_placement,
    place_history,
    placement_of,
    with_system_of,
)
from app.turns.prompt import SentPositions, advised, build_prompt, find_copies, without_summary_and_recall
from app.turns.reading import TurnResult
from app.turns.schemas import EchoCheckRequest, Routing, TurnRequest
from app.turns.sent_history import SentHistory


class Previews:
    def __init__(
        self, history: History, contexts: ContextWindowManager, echoes: ResponseDeduplicationMiddleware
    ) -> None:
        self._history = history
        self._contexts = contexts
        self._echoes = echoes

    async def context(self, ref: SessionRef, request: ContextRequest) -> Context:
        thread = request.thread or (ThreadOf(request.turn_id) if request.turn_id else None)
        session = await self._history.session(ref, thread=thread)
        is_open_turn = session.open_turn is not None and request.turn_id == session.open_turn.id
        if is_open_turn:
            request = request.model_copy(update={"turn_id": None})
        if request.input and request.history == "full" and request.turn_id is None and request.thread is None:
            sent = await SentHistory.of(self._history, request.input, session.branch)
            _, placement = await choose_thread(self._history, session, sent, may_start=False)
            return await self._build(
                session, placement.branch, with_system_of(request, request.input), placement.input
            )
        if request.input is None and request.turn_id is None:
            pending = await pending_placement(self._history, session)
            return await self.context_at(
                session, pending, request, session.open_turn and session.open_turn.id
            )
        return await self.context_at(session, Placement(session.branch, []), request)

    async def context_at(
        self, session: Session, default: Placement, request: ContextRequest, input_turn_id: UUID | None = None
    ) -> Context:
        """The request's own `turn_id` and `input` come before the default's."""
        branch, messages = default.branch, default.input
        if request.turn_id is not None:
            branch = await named_branch(self._history.database, session, request.turn_id)
        if request.input is not None:
            messages, input_turn_id = request.input, None
        if request.input and request.history == "full":
            sent = await SentHistory.of(self._history, request.input, branch)
            branch, messages, *_ = await place_history(self._history, session, branch, sent)
            request = with_system_of(request, request.input)
        return await self._build(session, branch, request, messages, input_turn_id)

    async def prompt(
        self,
        session: Session,
        placement: Placement,
        request: TurnRequest,
        routing: Routing,
        input_turn_id: UUID,
        without_text: str | None = None,
    ) -> Context:
        """What the gateway sends to the model for this request."""
        assert request.context is not None
        branch, wanted, sent = placement.branch, request.context, request.input
        asker = Asker(input_turn_id, own_sessions(session, request.user_id))
        if request.history == "new":
            sent = [*(wanted.system or ()), *sent]
            places = SentPositions(of_input=[None] * len(placement.input), is_trimmed=branch.tip is not None)
        else:
            search = placement.search or await self._search(branch, request, routing)
            places = await find_copies(search, branch, placement.input)
            wanted = with_system_of(wanted.model_copy(update={"system": None}), sent)
            if routing.is_inferred and search.has_shortened_input:
                branch, wanted = without_summary_and_recall(branch, wanted)
        return await _with_advice_if_it_fits(
            wanted,
            placement.input,
            lambda each: build_prompt(
                self._contexts, branch, each, asker, sent, placement.input, places, without_text
            ),
        )

    async def next_draft(
        self,
        turn: TurnResult,
        request: TurnRequest,
        routing: Routing,
        *,
        advice: str | None,
        without_replies_of: Collection[UUID] = (),
        without_text: str | None = None,
        max_tokens: int | None = None,
    ) -> Context:
        """The prompt for another draft of an open turn, read afresh: turns may have been hidden meanwhile."""
        assert request.context is not None
        session = await self._history.session(turn.session.ref, thread=turn.row.thread_id)
        placement = await placement_of(self._history, session, turn.row)
        changes = {
            "advice": advice,
            "leave_out_replies_of": list(without_replies_of),
            "max_tokens": max_tokens or request.context.max_tokens,
        }
        request = request.model_copy(update={"context": request.context.model_copy(update=changes)})
        return await self.prompt(session, placement, request, routing, turn.row.id, without_text)

    async def _build(
        self,
        session: Session,
        branch: Branch,
        request: ContextRequest,
        input: list[Message],
        input_turn_id: UUID | None = None,
    ) -> Context:
        asker = Asker(input_turn_id, own_sessions(session, request.user_id))
        return await _with_advice_if_it_fits(
            request,
            input,
            lambda each: self._contexts.build(
                branch, each, advised(input, each), asker, leave_out_replies_of=each.leave_out_replies_of
            ),
        )

    async def _search(self, branch: Branch, request: TurnRequest, routing: Routing) -> Search:
        sent = await SentHistory.of(self._history, request.input, branch, has_commands=routing.has_commands)
        search = Search(self._history, branch, sent)
        await search.read_what_was_changed()
        return search

    async def echo_check(self, ref: SessionRef, request: EchoCheckRequest) -> Verdict:
        session = await self._history.session(ref, thread=request.thread)
        if request.input is None:
            placement = await pending_placement(self._history, session)
        else:
            placement = Placement(session.branch, request.input)
        return await self.verdict_at(session, placement, request.output)

    async def verdict_at(self, session: Session, placement: Placement, output: list[Message]) -> Verdict:
        body = Body(take_images(placement.input)[0], take_images(output)[0], {})
        body.encode()  # for its size, which keeps a large draft off the event loop
        return (await self._echoes.judge(placement.branch, body, session.now)).verdict


def tokens_saved_by(context: Context) -> int:
    return max(0, context.report.tokens_before - context.tokens)


async def _with_advice_if_it_fits(
    request: ContextRequest, input: list[Message], build: Callable[[ContextRequest], Awaitable[Context]]
) -> Context:
    if not request.advice:
        return await build(request)
    if request.query is None:  # recall is for the user's words, not for the advice that joins them
        asked = (message.text for message in reversed(input) if message.role == "user")
        request = request.model_copy(update={"query": next(asked, None) or None})
    try:
        return await build(request)
    except BudgetTooSmall:
        return await build(request.model_copy(update={"advice": None}))
