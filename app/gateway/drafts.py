"""Gets an open turn its reply: draft, check, and draft again on an echo."""

import asyncio
from collections.abc import Callable
from functools import partial
from time import monotonic
from uuid import UUID

from prometheus_client import Counter

from app.context.errors import BudgetTooSmall
from app.context.request import Context
from app.echo.normalize import digest
from app.echo.verdict import Verdict
from app.errors import StorageUnavailable
from app.gateway.answer import Answer, details_of
from app.gateway.errors import NothingToAnswer, ToolLoop
from app.gateway.holdback import hold_back_for
from app.gateway.model_calls import ModelCalls
from app.gateway.outlet import Outlet, StillTracks
from app.gateway.prompt import prompt_of, with_advice
from app.gateway.request import ChatRequest
from app.history.branch import Branch
from app.history.images import with_images
from app.history.tree import branch_at
from app.messages.calls import calls_of
from app.messages.shapes import Message, role_of
from app.messages.text import text_of
from app.offload import run_sized
from app.services import Services
from app.turns.errors import EchoRejected
from app.turns.requests import CompleteRequest, OnEcho
from app.turns.view import TurnResult
from app.upstream.chunks import Json, choice_of

MOST_DRAFTS = 3
_STORE_PAUSE_SECONDS = 0.25
_DRAFTS = Counter(
    "antiecho_gateway_drafts", "Model calls of the gateway, by their place in a turn.", ["draft"]
)


class Drafts:
    def __init__(
        self,
        services: Services,
        chat: ChatRequest,
        turn: TurnResult,
        calls: ModelCalls,
        send: Callable[[Json], None],
    ) -> None:
        self._services = services
        self._chat = chat
        self._turn = turn
        self._calls = calls
        self._outlet = Outlet(send) if chat.fields.stream else None
        self._verdicts: list[Verdict] = []
        self.attempts = 0

    async def answer(self) -> Answer:
        assert self._turn.context is not None
        context = self._turn.context
        while True:
            draft = await self._draft(context)
            message = choice_of(draft)["message"]
            try:
                # The check that guards the store is the only one, so a fresh reply is judged once.
                return await self._store(draft, "reject" if self._may_withhold(message) else "flag")
            except EchoRejected as echo:
                self._verdicts.append(echo.verdict)
            if self._verdicts[-1].kind != "tool_loop" and self._has_sent_text:
                return await self._store(draft, "flag")
            if self.attempts == MOST_DRAFTS:
                return await self._give_up(draft)
            context = await self._advised_context(message)

    @property
    def caught_echo(self) -> bool:
        return bool(self._verdicts)

    @property
    def _has_sent_text(self) -> bool:
        return self._outlet is not None and self._outlet.has_sent_text

    def _may_withhold(self, message: Message) -> bool:
        on_echo = self._chat.options.on_echo
        can_redraft = self.attempts < MOST_DRAFTS and not self._has_sent_text
        return on_echo != "flag" and (on_echo == "reject" or can_redraft or bool(calls_of(message)))

    async def _draft(self, context: Context) -> Json:
        fields = self._chat.fields
        prompt = await run_sized(self._chat.size, partial(prompt_of, context, fields.messages, fields.model))
        if not prompt:
            raise NothingToAnswer
        self.attempts += 1
        _DRAFTS.labels(self.attempts).inc()
        if self._outlet is None:
            return await self._calls.whole(prompt)
        self._outlet.start_draft(await self._hold_back(context))
        return await self._calls.streamed(prompt, self._outlet)

    async def _hold_back(self, context: Context) -> StillTracks | None:
        if self._chat.options.on_echo == "reject":
            return None
        if self._chat.options.on_echo == "flag":
            return lambda _: False
        hold = await hold_back_for(self._services, await self._branch(), context, self._turn.row.created_at)
        return hold.still_tracks

    async def _advised_context(self, repeated: Message) -> Context:
        """Models copy what they see, so the last draft does not see the reply that was repeated."""
        assert self._turn.context is not None
        branch = await self._branch(afresh=True)  # turns may have been hidden during the last draft
        given = await with_images(self._services.database, branch.conversation_id, self._turn.body.input)
        left_out: set[UUID] = set()
        if self.attempts == MOST_DRAFTS - 1:
            texts = (verdict for verdict in self._verdicts if verdict.kind != "tool_loop")
            left_out = {
                UUID(match.turn_id) for verdict in texts for match in verdict.matches if match.turn_id
            }
            given = await run_sized(self._chat.size, partial(_without_reply, given, repeated))
        request = self._chat.context_request(self._turn.context.max_tokens)
        asked = (text_of(message) for message in reversed(given) if role_of(message) == "user")
        request = request.model_copy(update={"query": next(asked, None)})
        build = partial(self._services.contexts.build, branch, request, leave_out_replies_of=left_out)
        try:
            return await build(with_advice(given, self._verdicts[-1].advice or ""))
        except BudgetTooSmall:
            return await build(given)

    async def _give_up(self, draft: Json) -> Answer:
        verdict = self._verdicts[-1]
        if verdict.kind == "tool_loop" and not self._chat.takes_plain_text:
            raise ToolLoop(verdict)
        if self._chat.options.on_echo == "reject":
            raise EchoRejected(verdict)
        if verdict.kind != "tool_loop":
            return await self._store(draft, "flag")
        if self._outlet:
            self._outlet.start_draft(None)
        message = {
            "role": "assistant",
            "content": f"I stopped, because I am stuck in a loop. {verdict.reason}",
        }
        notice = draft | {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}
        return await self._store(notice, "flag", stopped=verdict)

    async def _store(self, draft: Json, on_echo: OnEcho, stopped: Verdict | None = None) -> Answer:
        completion = self._outlet.as_delivered(draft) if self._outlet else draft
        output = [choice_of(completion)["message"]]
        request = CompleteRequest(
            lease_id=self._turn.lease_id or "", output=output, on_echo=on_echo, **dict(self._calls.spend)
        )
        details = details_of(completion, self.attempts)
        if stopped:
            details["echo"] = stopped.model_dump(exclude_defaults=True)
        stored = await self._complete(request, details)
        unsent = self._outlet.held if self._outlet else []
        return Answer(completion, stored.row.id, stored.body.echo_kind, self.attempts, unsent=unsent)

    async def _complete(self, request: CompleteRequest, details: Json) -> TurnResult:
        """The reply is paid for, so it waits out a short outage of the database."""
        deadline = monotonic() + self._services.settings.gateway_lease_seconds
        while True:
            try:
                return await self._services.leases.complete(
                    self._turn.session.ref, self._turn.row.id, request, details, caught_echo=self.caught_echo
                )
            except StorageUnavailable:
                if monotonic() > deadline:
                    raise
                await asyncio.sleep(_STORE_PAUSE_SECONDS)

    async def _branch(self, *, afresh: bool = False) -> Branch:
        session, parent_id = self._turn.session, self._turn.row.parent_id
        if afresh or session.open_turn:  # which this turn has ended
            session = await self._services.history.session(session.ref)
        return await branch_at(self._services.database, session, parent_id)


def _without_reply(messages: list[Message], reply: Message) -> list[Message]:
    """A history that is stored for the first time is all input, earlier replies included."""
    repeated = digest(text_of(reply))
    return [
        message
        for message in messages
        if role_of(message) != "assistant" or calls_of(message) or digest(text_of(message)) != repeated
    ]
