"""Asks the provider for one draft, streamed or not, and adds up what a turn's drafts cost."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from typing import Any

from pydantic import ValidationError

from app.context.alternation import advice_note
from app.gateway.protocols.base import Holds, Piece, Reply, object_in
from app.gateway.provider_history import unanswered
from app.gateway.response import GatewayResponse
from app.gateway.runaway import IsCircling, RunawayWatch
from app.gateway.stream_gate import StreamGate
from app.llm.client import Headers, UpstreamRequest, UpstreamResponse, last_events
from app.llm.errors import UpstreamRefused, UpstreamReplyCut
from app.llm.prices import add_costs, list_price_cents
from app.messages import codec
from app.messages.model import Message
from app.messages.parts import Json
from app.offload import run_sized
from app.turns.schemas import Spend
from app.web.tracing import draft_span, note_reply

_INVALID = (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY)


@dataclass(frozen=True, slots=True)
class Draft:
    """One answer of the provider. A streamed one has no `body`: its events went to the gate."""

    reply: Reply
    status: int
    headers: Headers
    body: bytes | None

    @property
    def refusal(self) -> UpstreamRefused | None:
        error = self.reply.error
        return UpstreamRefused(self.status, codec.encode(error), self.headers) if error else None


@dataclass(frozen=True, slots=True)
class Delivery:
    """The reply that the client will have, once `send` is called."""

    reply: Reply
    send: Callable[[], None]


class ModelCalls:
    """The calls of one request. `spend` counts them all, failed ones too if they reported their usage."""

    def __init__(self, response: GatewayResponse, gate: StreamGate) -> None:
        self._request = response.request
        self._protocol = response.request.protocol
        self._response = response
        self._gate = gate
        self.spend = Spend()
        self.is_circling: IsCircling | None = None  # if set, a stream that it confirms is cut
        self.advice: str | None = (
            None  # if set, it goes beside the prompt, where no later request inherits it
        )
        self.last_reply: Reply | None = None

    async def as_sent(self, before_first_byte: Callable[[], Awaitable[object]] | None = None) -> Draft:
        """The client's request, byte for byte."""
        return await self._call(None, before_first_byte=before_first_byte)

    async def with_prompt(self, messages: list[Message] | None) -> Draft:
        """None stands for the client's own. A stream is asked for its usage, which a few servers refuse."""
        request = self._request
        if request.fields.conversation_id and self.last_reply:  # the input is in the conversation by now
            messages = unanswered(self.last_reply)
        body = None if messages is None else self._protocol.with_messages(request.body, messages)
        if self.advice:
            body = self._protocol.with_advice(body or request.body, advice_note(self.advice))
        if request.fields.is_streamed and (asking := self._protocol.asking_for_usage(body or request.body)):
            try:
                return await self._call(asking, hides_usage=True)
            except UpstreamRefused as refusal:
                if not (
                    refusal.upstream_status in _INVALID
                    and self._protocol.refuses_to_report_usage(refusal.body)
                ):
                    raise
        return await self._call(body)

    def delivery_of(self, draft: Draft, own_text: str | None = None) -> Delivery:
        """The latest draft as it came, or Antiecho's own words in its place."""
        reply, body, response = draft.reply, draft.body, self._response
        if own_text is not None:
            reply = self._protocol.own_reply(own_text, self._request.fields.model, instead_of=reply)
            body = body and codec.encode(self._protocol.body_of(reply))
        if body is not None and not response.is_streaming:
            return Delivery(reply, partial(response.end_whole, draft.status, draft.headers, body))
        if body is not None and not reply.messages:
            return Delivery(reply, partial(response.fail, UpstreamRefused(draft.status, body, draft.headers)))
        events, reply = self._gate.rest(reply, was_streamed=body is None and own_text is None)
        return Delivery(reply, partial(response.end_stream, events))

    async def _call(
        self,
        body: Json | None,
        *,
        hides_usage: bool = False,
        before_first_byte: Callable[[], Awaitable[object]] | None = None,
    ) -> Draft:
        outgoing = self._request.as_sent
        if body is not None:
            outgoing = outgoing._replace(
                content=await run_sized(self._request.size, partial(codec.encode, body), is_light=True)
            )
        with draft_span(self._request.http, self._protocol.provider, self._request.fields.model):
            return await self._send(outgoing, hides_usage, before_first_byte)

    async def _send(
        self,
        outgoing: UpstreamRequest,
        hides_usage: bool,
        before_first_byte: Callable[[], Awaitable[object]] | None,
    ) -> Draft:
        async with self._request.upstream.send(outgoing) as answer:
            if before_first_byte:
                await before_first_byte()
            if not answer.is_success:
                raise UpstreamRefused(answer.status, await answer.read(), answer.headers)
            if answer.is_stream:
                return Draft(await self._relay(answer, hides_usage), answer.status, answer.headers, None)
            data = self._as_asked(await answer.read())
        reply = self._protocol.reply_in(await run_sized(len(data), partial(object_in, data)))
        self._count(reply)
        return Draft(reply, answer.status, answer.headers, data)

    async def _relay(self, answer: UpstreamResponse, hides_usage: bool) -> Reply:
        self._response.answers_as(answer.status, answer.headers)
        self._gate.start_draft()
        reader, watch = self._protocol.stream_reader(), RunawayWatch()
        try:
            async with aclosing(answer.events()) as events:
                async for received in events:
                    event = self._as_asked(received)
                    piece = reader.add(event)
                    if piece.holds is Holds.LAST:
                        self._gate.take(b"".join([event, *await last_events(events)]), piece)
                        break
                    if not (hides_usage and piece.holds is Holds.USAGE):
                        await self._pass_on(event, piece)
                    if (
                        self.is_circling
                        and watch.suspects(piece)
                        and await self.is_circling(reader.reply().messages)
                    ):
                        for ending in reader.ending_at_limit():
                            self._gate.take(ending, reader.add(ending))
                        self._gate.has_cut_reasoning |= piece.holds is Holds.REASONING
                        break
        except UpstreamReplyCut:
            if not reader.is_finished:
                raise
        finally:
            reply = reader.reply()
            self._count(reply)
        if not reader.is_finished:
            raise UpstreamReplyCut
        return reply

    async def _pass_on(self, event: bytes, piece: Piece) -> None:
        """The first text leaves before the events that came with it are read."""
        had_sent_text = self._gate.has_sent_text
        self._gate.take(event, piece)
        if self._gate.has_sent_text and not had_sent_text:
            await asyncio.sleep(0)

    def _as_asked(self, reply: bytes) -> bytes:
        return self._protocol.without_advice(reply, self._request.body) if self.advice else reply

    def _count(self, reply: Reply) -> None:
        """Each draft is priced by itself: as the model that answered, else as the one that was asked for."""
        self.last_reply = reply
        note_reply(reply.model, reply.usage)
        if reply.usage is None:
            return
        asked = model = self._request.fields.model
        with suppress(ValidationError):  # a name that can't be stored
            model = Spend(model=reply.model).model or asked
        costs = (list_price_cents(reply.usage, name) for name in dict.fromkeys((model, asked)) if name)
        cost = next((cost for cost in costs if cost is not None), None)
        self.spend = Spend(
            usage=_summed(self.spend.usage, reply.usage),
            model=model,
            cost_cents=add_costs(self.spend.cost_cents, cost),
        )


def _summed(total: Any, usage: Any) -> Any:
    if isinstance(total, dict) and isinstance(usage, dict):
        return total | {name: _summed(total.get(name), value) for name, value in usage.items()}
    if type(total) in (int, float) and type(usage) in (int, float):
        return total + usage
    return total if usage is None else usage
