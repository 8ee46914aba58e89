"""One gateway request, from top to bottom: find, open, fit, call, judge, commit."""

import asyncio
from collections.abc import Awaitable
from contextlib import ExitStack, suppress
from functools import partial
from typing import TypeVar

import structlog
from prometheus_client import Counter
from starlette.responses import Response

from app.context.errors import BudgetTooSmall
from app.context.schemas import Context
from app.echo.decision import MOST_DRAFTS, Decision, decide
from app.echo.schemas import Verdict
from app.errors import Problem, StorageUnavailable
from app.gateway.errors import NothingToAnswer, ToolLoop, TurnInterrupted
from app.gateway.in_flight import HeldLease, InFlightRequests
from app.gateway.model_calls import Delivery, Draft, ModelCalls
from app.gateway.protocols.base import Reply
from app.gateway.provider_history import linked, save_ids
from app.gateway.request import GatewayRequest
from app.gateway.response import GatewayResponse
from app.gateway.rules import Rules
from app.gateway.stream_gate import StreamGate, hold_back_for
from app.gateway.turn import GatewayTurn
from app.llm.errors import UpstreamRefused
from app.llm.windows import overflow_in
from app.logs import REQUEST_ID
from app.messages.model import reply_text
from app.retention.service import forget
from app.services import Services
from app.storage.database import unless_silent
from app.turns.commit import Retry
from app.turns.errors import EchoRejected, LeaseLost, PlaceErased
from app.turns.schemas import Cap, Drafted, Intervention, OnEcho
from app.turns.sent_history import FORGOTTEN_REPLY
from app.web.errors import InternalError
from app.web.tracing import note_turn, turn_span

T = TypeVar("T")

_HEADERS_WAIT_SECONDS = 2.5

_log = structlog.get_logger()
_DRAFTS = Counter(
    "antiecho_gateway_drafts", "Model calls of the gateway, by their place in a turn.", ["draft"]
)
_UNRECORDED = Counter("antiecho_gateway_unrecorded", "Replies that were delivered but could not be recorded.")


class GatewayCall:
    def __init__(self, services: Services, in_flight: InFlightRequests, request: GatewayRequest) -> None:
        self._services = services
        self._in_flight = in_flight
        self._response = GatewayResponse(request)
        self._take(request)
        self._verdicts: list[Verdict] = []  # of the drafts that were withheld
        self._withheld: list[Draft] = []
        self._attempts = 0
        self._held = ExitStack()

    def _take(self, request: GatewayRequest) -> None:
        services = self._services
        self._request = self._response.request = request
        self._gate = StreamGate(self._response)
        self._calls = ModelCalls(self._response, self._gate)
        self._turn = GatewayTurn(services, request)
        self._rules = Rules(
            request, services.history.last_policy(request.caller.tenant, request.ref), services.windows
        )

    async def respond(self) -> Response:
        self._in_flight.start(self._run_traced())
        return await self._response.begun()

    async def _run_traced(self) -> None:
        with turn_span(self._request.http) as span:
            await self._run()
            if span.is_recording():
                mode = "observe" if self._rules.only_observes else "enforce"
                stopped = self._response.headers.get("X-Stopped")
                note_turn(span, self._turn.stored, self._verdicts, mode=mode, stopped=stopped)

    async def _run(self) -> None:
        """Nothing is raised, because there may be nobody left to raise it to."""
        try:
            with self._held:
                await self._answer()
        except LeaseLost:
            await self._fail(TurnInterrupted())
        except Problem as problem:
            await self._fail(problem)
        except asyncio.CancelledError:
            await self._fail(InternalError(REQUEST_ID.get() or ""), "server_stopped")
        except Exception as error:  # noqa: BLE001 (the caller is owed an answer, whatever went wrong)
            _log.error("request_failed", exc_info=error)
            await self._fail(InternalError(REQUEST_ID.get() or ""), "server_error")

    async def _answer(self) -> None:
        request, turn = self._request, self._turn
        if not request.fields.is_recordable:
            return await self._deliver(self._calls.delivery_of(await self._calls.as_sent()))
        if request.options.mode == "observe" and request.has_full_history:
            return await self._observe(self._find())
        try:
            await self._find()
            if self._rules.only_observes and request.has_full_history:
                return await self._observe()
            if self._rules.takes_commands and request.is_forget_command:
                return await self._forget()
            request.upstream.require_configured()
            await self._stored(turn.open(self._rules.budget(), has_commands=self._rules.takes_commands))
        except StorageUnavailable:
            if not self._rules.passes_in_outage:
                raise
            return await self._pass_unrecorded()
        except PlaceErased:
            return await self._answer_from_a_new_place()
        if turn.opened.replayed:
            return await self._replay()
        lease = self._hold_lease()
        if not self._rules.only_observes and (cap := await turn.cap_reached()):
            return await self._stop_at(cap)
        return await self._draft_until_delivered(lease)

    async def _answer_from_a_new_place(self) -> None:
        """The reply that it names was erased since it was looked up. It is answered as if it had come now."""
        request = self._request
        again = await linked(self._services, request.unlinked) if request.unlinked else request
        if again.parent_id == request.parent_id:
            raise PlaceErased
        self._take(again)
        await self._answer()

    async def _find(self) -> None:
        if self._request.has_lost_its_place or not self._request.caller.is_confirmed:
            raise StorageUnavailable("The database is not available. Retry with the same Idempotency-Key.")
        await self._stored(self._turn.find())
        self._rules.policy = self._turn.session.policy

    async def _draft_until_delivered(self, lease: HeldLease) -> None:
        assert lease.turn.context is not None
        prompt, decision = lease.turn.context, Decision(action="ask_again")
        draft = None
        while decision.action == "ask_again":
            try:
                async with lease.while_held():
                    draft = await self._draft(prompt, decision, draft)
            except UpstreamRefused:
                # The client's own request got a reply. That a second one is refused must not cost it that.
                if draft is None or not self._rules.may_deliver(self._verdicts[-1]):
                    raise
                break
            try:
                # The check that guards the commit is the only one, so a fresh reply is judged once.
                return await self._commit(draft, "flag" if self._rules.only_flags else "reject")
            except EchoRejected as echo:
                self._verdicts.append(echo.verdict)
                self._withheld.append(draft)
                decision = echo.decision
            is_final = not any(message.calls for message in draft.reply.messages)
            if is_final and self._gate.has_sent_text:
                return await self._commit(draft, "flag")
            if is_final and self._request.fields.conversation_id:  # it has joined the conversation for good
                break
            if self._request.fields.has_one_draft and (
                self._response.is_streaming or self._rules.may_deliver(self._verdicts[-1])
            ):
                decision = decide(self._verdicts * MOST_DRAFTS, self._rules.policy)
            if decision.action == "ask_again":
                prompt = await self._next_prompt(self._rules.budget(), decision, draft)
        assert draft is not None
        return await self._give_up(draft, decision)

    async def _stop_at(self, cap: Cap) -> None:
        request = self._request
        text = self._rules.policy.stop_message or f"I stopped. {cap.reason}"
        reply = request.protocol.own_reply(text, request.fields.model)
        await self._stored(self._turn.complete(reply, Drafted(), 0, Intervention(cap=cap)))
        await self._end_with(reply)

    async def _give_up(self, draft: Draft, decision: Decision) -> None:
        """A program that went straight on after a stop message does not read them, so it gets an error."""
        stop_message = decision.stop_message
        if stop_message and (not self._request.fields.takes_plain_text or await self._turn.follows_a_stop()):
            raise ToolLoop(self._verdicts[-1], stop_message)
        if self._rules.rejects:
            raise EchoRejected(self._verdicts[-1], decision)
        await self._commit(draft, "flag", stop_message)

    async def _draft(self, prompt: Context, decision: Decision, earlier: Draft | None) -> Draft:
        """The provider's context-length error is the truth: the prompt is fitted to it and sent again."""
        self._attempts += 1
        self._response.headers["X-Echo-Attempts"] = str(self._attempts)
        _DRAFTS.labels(self._attempts).inc()

        async def refitted(refusal: UpstreamRefused) -> Draft | None:
            if (overflow := overflow_in(refusal)) and not self._request.fields.is_chained:
                budget = await self._rules.budget_after(overflow, prompt)
                with suppress(BudgetTooSmall):
                    fitted = await self._next_prompt(budget, decision, earlier)
                    if earlier is None:
                        self._turn.opened.context = fitted
                    return await self._call(fitted)
            return None

        try:
            draft = await self._call(prompt)
        except UpstreamRefused as refusal:
            if second := await refitted(refusal):
                return second
            raise
        if draft.refusal and not self._response.is_streaming:
            return await refitted(draft.refusal) or draft
        return draft

    async def _call(self, prompt: Context) -> Draft:
        if not (prompt.messages or prompt.is_unchanged):
            raise NothingToAnswer
        if self._request.fields.is_streamed and not self._rules.only_observes:
            await self._guard_stream(prompt)
        return await self._calls.with_prompt(None if prompt.is_unchanged else prompt.messages)

    async def _guard_stream(self, prompt: Context) -> None:
        """Text that has gone out can't be replaced, so after a loop got through that way, all is held."""
        rules, turn = self._rules, self._turn
        if rules.cuts_runaways:
            self._calls.is_circling = turn.is_circling
        if rules.only_flags:
            self._gate.set_rule(lambda _: False, holds_all=False)
            return
        branch = await turn.branch()
        hold = await hold_back_for(self._services, branch, prompt, turn.opened.row.created_at)
        fields = self._request.fields
        is_irreplaceable = fields.holds_stream or (fields.has_one_draft and hold.follows_a_repeated_call())
        holds_all = rules.rejects or rules.stops(hold.last_echo_kind) or is_irreplaceable
        self._gate.set_rule(hold.still_tracks, holds_all=holds_all)

    async def _next_prompt(self, budget: int, decision: Decision, earlier: Draft | None) -> Context:
        repeated = reply_text(earlier.reply.messages) if earlier and decision.hides_reply else None
        advice, fields = decision.advice, self._request.fields
        if fields.is_chained or fields.may_start_chain:
            self._calls.advice, advice = advice, None
        return await self._turn.next_prompt(budget, advice, decision.leave_out_turn_ids, repeated)

    async def _commit(self, draft: Draft, on_echo: OnEcho, stop_message: str | None = None) -> None:
        """What can't be read is delivered all the same, and fails its turn."""
        delivery = self._calls.delivery_of(draft, stop_message)
        drafted = Drafted.model_construct(
            on_echo=on_echo,
            earlier_echoes=self._verdicts,
            stopped=self._verdicts[-1] if stop_message else None,
            **dict(self._calls.spend),
        )
        try:
            if delivery.reply.messages:
                await self._stored(self._complete(delivery.reply, drafted, None if stop_message else draft))
            else:
                await self._fail_turn("upstream_reply_invalid")
        except StorageUnavailable:
            if not self._rules.passes_in_outage:
                raise
            self._mark_unrecorded()
            return delivery.send()
        await self._deliver(delivery)

    async def _deliver(self, delivery: Delivery) -> None:
        """The next request may name the reply's ids as soon as the client has them."""
        try:
            await self._save_ids(delivery.reply)
        except StorageUnavailable:
            if not self._rules.passes_in_outage:
                raise
        delivery.send()

    async def _end_with(self, reply: Reply) -> None:
        await self._deliver(Delivery(reply, partial(self._response.end_with, reply)))

    async def _save_ids(self, reply: Reply) -> None:
        await save_ids(self._request, self._turn.stored, reply, self._calls.last_reply)

    async def _complete(self, reply: Reply, drafted: Drafted, delivered: Draft | None) -> None:
        is_observed = self._rules.only_observes
        done = Intervention(
            drafts=[draft.reply.messages for draft in self._withheld if draft is not delivered],
            cap=await self._turn.cap_reached() if is_observed else None,
            is_observed=is_observed,
        )
        await self._turn.complete(reply, drafted, self._attempts, done)

    async def _observe(self, finding: Awaitable[None] | None = None) -> None:
        """The provider is called at once, and nothing that goes wrong in recording reaches the client."""
        self._attempts = 1
        self._response.headers["X-Echo-Attempts"] = "1"
        opening = asyncio.create_task(self._recorded(self._open_to_observe(finding)))
        try:
            draft = await self._calls.as_sent(partial(asyncio.wait, [opening], timeout=_HEADERS_WAIT_SECONDS))
        finally:
            is_recordable = await opening
        is_new = is_recordable and not (self._turn.stored and self._turn.stored.replayed)
        if not (is_new and await self._recorded(self._commit(draft, "flag"))):
            await self._deliver(self._calls.delivery_of(draft))

    async def _open_to_observe(self, finding: Awaitable[None] | None) -> None:
        if finding:
            await finding
        self._request.upstream.require_configured()
        await self._stored(self._turn.open_if_free())
        if self._turn.stored and not self._turn.stored.replayed:
            self._hold_lease()

    async def _recorded(self, step: Awaitable[None]) -> bool:
        try:
            await step
        except Exception as error:  # noqa: BLE001 (an observer never fails the call that it observes)
            _log.warning("gateway_turn_unrecorded", exc_info=error)
            self._mark_unrecorded()
            return False
        return True

    async def _pass_unrecorded(self) -> None:
        self._mark_unrecorded()
        self._calls.delivery_of(await self._calls.as_sent()).send()

    async def _replay(self) -> None:
        reply = await self._turn.stored_reply()
        self._response.headers["Idempotent-Replayed"] = "true"
        await self._end_with(reply)

    async def _forget(self) -> None:
        request = self._request
        retry = Retry(request.key, ("/forget",)) if request.key else None
        written = await self._services.writer.write(self._turn.session.ref, forget, retry, create=True)
        self._response.headers |= {"X-Echo": "none", "X-Echo-Attempts": "0"}
        if written.replayed:
            self._response.headers["Idempotent-Replayed"] = "true"
        await self._end_with(request.protocol.own_reply(FORGOTTEN_REPLY, request.fields.model))

    async def _fail(self, problem: Problem, reason: str | None = None) -> None:
        try:
            await self._fail_turn(reason or problem.code)
            if self._calls.last_reply and self._request.fields.conversation_id:
                with suppress(StorageUnavailable):
                    await self._save_ids(Reply([], {}))
        finally:
            self._response.fail(problem)

    async def _fail_turn(self, reason: str) -> None:
        if self._turn.stored is None:  # its session may not have been found either
            return
        done = Intervention(
            drafts=[draft.reply.messages for draft in self._withheld],
            last_echo=self._verdicts[-1] if self._verdicts else None,
            is_stop=reason == ToolLoop.code,
        )
        with suppress(StorageUnavailable):
            await self._stored(self._turn.fail(reason, self._calls.spend, done))

    async def _stored(self, step: Awaitable[None]) -> None:
        """Runs a step that needs the database. A request that may pass does not wait for a silent one."""
        await (unless_silent(self._services.database, step) if self._rules.passes_in_outage else step)
        self._response.headers |= self._turn.headers()

    def _hold_lease(self) -> HeldLease:
        return self._held.enter_context(self._in_flight.renewing(self._turn.opened))

    def _mark_unrecorded(self) -> None:
        self._response.headers["X-Recorded"] = "false"
        _UNRECORDED.inc()
