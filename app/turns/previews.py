"""Answers about the next turn that store nothing: its prompt, and the verdict on a draft."""

from app.context.manager import ContextWindowManager
from app.context.request import Context, ContextRequest
from app.echo.middleware import ResponseDeduplicationMiddleware
from app.echo.verdict import Verdict
from app.history.bodies import Body
from app.history.images import take_images
from app.history.reader import History
from app.history.sessions import Session, SessionRef, ThreadOf
from app.history.tree import TurnOrRoot, named_branch
from app.messages.shapes import Message
from app.turns.placement import Placement, pending_placement, place_input, with_system_of
from app.turns.requests import EchoCheckRequest


class Previews:
    def __init__(
        self, history: History, contexts: ContextWindowManager, echoes: ResponseDeduplicationMiddleware
    ) -> None:
        self._history = history
        self._contexts = contexts
        self._echoes = echoes

    async def context(self, ref: SessionRef, request: ContextRequest) -> Context:
        session = await self._history.session(ref, thread=request.thread or _thread_of(request.turn_id))
        is_open_turn = session.open_turn is not None and request.turn_id == session.open_turn.id
        if is_open_turn:
            request = request.model_copy(update={"turn_id": None})
        if request.input is None and request.turn_id is None:
            return await self.context_at(session, await pending_placement(self._history, session), request)
        return await self.context_at(session, Placement(session.branch, []), request)

    async def context_at(self, session: Session, default: Placement, request: ContextRequest) -> Context:
        """The request's own `turn_id` and `input` come before the default's."""
        branch, messages = default
        if request.turn_id is not None:
            branch = await named_branch(self._history.database, session, request.turn_id)
        if request.input is not None:
            branch, messages = await place_input(
                self._history, branch, session, request.input, request.history
            )
            if request.history == "full":
                request = with_system_of(request, request.input)
        return await self._contexts.build(branch, request, messages)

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


def _thread_of(turn: TurnOrRoot | None) -> ThreadOf | None:
    return None if turn is None or turn == "root" else ThreadOf(turn)
