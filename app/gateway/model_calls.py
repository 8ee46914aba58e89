"""Asks the model for one draft, streamed or not."""

from contextlib import aclosing
from http import HTTPStatus

from app.gateway.outlet import Outlet
from app.gateway.request import ChatRequest
from app.gateway.spending import with_draft
from app.messages.shapes import Message
from app.turns.requests import Spend
from app.upstream.chunks import Assembly, Json
from app.upstream.client import Upstream, checked_completion
from app.upstream.errors import UpstreamRefused, UpstreamReplyCut


class ModelCalls:
    """The calls of one turn. `spend` counts them all, failed ones too if they reported their usage."""

    def __init__(self, upstream: Upstream, chat: ChatRequest, caller_key: str | None) -> None:
        self._upstream = upstream
        self._chat = chat
        self._caller_key = caller_key
        self.spend = Spend()

    async def whole(self, prompt: list[Message]) -> Json:
        completion = await self._upstream.complete(self._chat.body | {"messages": prompt}, self._caller_key)
        self.spend = with_draft(self.spend, completion, self._chat.fields.model)
        return completion

    async def streamed(self, prompt: list[Message], outlet: Outlet) -> Json:
        """A stream reports its usage only if asked, and a few servers refuse to be asked."""
        as_sent = self._chat.body | {"messages": prompt}
        options = (self._chat.fields.stream_options or {}) | {"include_usage": True}
        try:
            return await self._relay(as_sent | {"stream_options": options}, outlet)
        except UpstreamRefused as refusal:
            is_invalid = refusal.upstream_status in (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY)
            if self._chat.wants_usage_chunk or not is_invalid or b"stream_options" not in refusal.body:
                raise
        return await self._relay(as_sent, outlet)

    async def _relay(self, body: Json, outlet: Outlet) -> Json:
        draft = Assembly()
        try:
            async with aclosing(self._upstream.stream(body, self._caller_key)) as chunks:
                async for chunk in chunks:
                    draft.add(chunk)
                    outlet.take(chunk)
        except UpstreamReplyCut:
            if not draft.is_finished:
                raise
        finally:
            self.spend = with_draft(self.spend, draft.envelope, self._chat.fields.model)
        if not draft.is_finished:
            raise UpstreamReplyCut
        return checked_completion(draft.completion())
