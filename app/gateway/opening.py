"""Opens a request's turn, or finds the turn that already answers it.

OpenAI's SDK sends no Idempotency-Key, so the gateway makes one: the request's digest, and the number of
earlier turns with that digest. Twins get the same key in every process, and Postgres lets one of them in.
"""

import asyncio
from time import monotonic
from uuid import UUID

from app.gateway.budget import budget_of
from app.gateway.request import ChatRequest
from app.history.sessions import UNSAVED, Session
from app.offload import run_sized
from app.turns.errors import TurnInProgress
from app.turns.placement import without_system
from app.turns.requests import TurnRequest
from app.turns.view import TurnResult
from app.web.calls import SessionCall

_COUNT_BYTES = 4
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.01, 0.2
_LONGEST_JOIN_SECONDS = 600  # the SDK's own timeout

_LATEST_TWIN = """
    SELECT k.digest, t.status, t.id = th.head_id AS is_head, t.turn_number = c.next_number - 1 AS is_latest
    FROM idempotency_keys k
    JOIN conversations c ON c.id = k.conversation_id
    LEFT JOIN conversation_turns t ON t.id = k.turn_id AND t.forget_id IS NULL
    LEFT JOIN threads th ON th.id = t.thread_id
    WHERE k.conversation_id = $1 AND k.digest BETWEEN $2 AND $3
    ORDER BY k.digest DESC LIMIT 1
"""
_IS_OPEN = "SELECT status = 'PROCESSING' AND lease_expires_at > now() FROM conversation_turns WHERE id = $1"


async def open_or_join(call: SessionCall, chat: ChatRequest) -> TurnResult:
    """An open turn with its lease and its context, or a completed one that is `replayed`."""
    services = call.services
    session = await services.history.session(call.ref)
    key = call.key or await _made_key(call, chat, session)
    messages = chat.fields.messages
    request = TurnRequest.model_construct(
        # System messages alone are a whole history too. Alignment leaves them out.
        input=without_system(messages) or (messages if chat.options.history == "full" else []),
        history=chat.options.history,
        on_busy=chat.options.on_busy,
        lease_seconds=services.settings.gateway_lease_seconds,
        context=chat.context_request(budget_of(chat, session.policy)),
        model=chat.fields.model,
    )
    deadline = monotonic() + _LONGEST_JOIN_SECONDS
    while True:
        try:
            return await services.recorder.submit(
                call.ref, key, request, call.request.is_disconnected, replays_context=False
            )
        except TurnInProgress as twin:
            if not await _ends_in_time(call, UUID(twin.fields["turn_id"]), deadline):
                raise


async def _made_key(call: SessionCall, chat: ChatRequest, session: Session) -> bytes:
    database = call.services.database
    digests = await database.digests()
    stem = (await run_sized(chat.size, lambda: digests.of(chat.content())))[:-_COUNT_BYTES]
    first, last = stem + bytes(_COUNT_BYTES), stem + b"\xff" * _COUNT_BYTES
    twin = None if session.id == UNSAVED else await database.fetchrow(_LATEST_TWIN, session.id, first, last)
    if twin is None:
        return first
    is_retry = call.request.headers.get("x-stainless-retry-count", "0") != "0"
    is_same_turn = {
        "PROCESSING": True,
        "FAILED": is_retry or twin["is_latest"],
        "COMPLETED": is_retry and twin["is_head"] and chat.options.history == "full",
        None: is_retry,  # forgotten or erased, and a retry must not bring it back
    }[twin["status"]]
    count = int.from_bytes(twin["digest"][-_COUNT_BYTES:]) + (0 if is_same_turn else 1)
    return stem + count.to_bytes(_COUNT_BYTES)


async def _ends_in_time(call: SessionCall, turn_id: UUID, deadline: float) -> bool:
    pause = _SHORTEST_PAUSE
    while monotonic() < deadline:
        await asyncio.sleep(pause)
        if await call.request.is_disconnected():
            break
        if not await call.services.database.fetchval(_IS_OPEN, turn_id):
            return True
        pause = min(pause * 1.3, _LONGEST_PAUSE)
    return False
