"""Requests that name what the provider stores: an earlier reply, a conversation, or single items.

Each id that a reply gives out is saved with its turn. A later request finds its session and its place by it.
The provider does not always hold what the client got, as after a stop message. The request is then mended.
"""

from dataclasses import replace

from app.errors import StorageUnavailable
from app.gateway.protocols.base import Reply
from app.gateway.protocols.ids import is_reference, item_id, standing_alone
from app.gateway.provider_ids import Mismatch
from app.gateway.request import GatewayRequest
from app.messages import codec
from app.messages.model import Message
from app.services import Services
from app.storage.errors import TurnErased
from app.storage.repositories.images import with_images
from app.storage.repositories.provider_ids import IdRow
from app.storage.repositories.sessions import Session, SessionRef
from app.storage.rows import TurnRow, find_row, find_rows
from app.turns.reading import TurnResult

_NOT_RUN = "This call was not run."
_ORPHAN_HEADING = "[Result of an earlier call]"


async def linked(services: Services, request: GatewayRequest) -> GatewayRequest:
    """The request with its session and its place, and with a body that the provider can follow."""
    await request.ids.require_owned()
    unlinked, fields = request, request.fields
    link = fields.previous_id or _conversation_key(request)
    try:
        rows = await request.ids.find(list(filter(None, (link, *fields.item_ids))))
        if rows.keys() - {link}:
            request = await _with_items(services, request, rows)
        if link in rows and rows[link].session_id:
            request = await _continuing(services, replace(request, unlinked=unlinked), rows[link])
        elif link in rows and await _follows_a_purge(services, request, rows[link]):
            request = _from_stored_history(request, has_its_calls=False)
    except StorageUnavailable:  # the request's rules say what happens in an outage
        return replace(request, has_lost_its_place=True)
    except TurnErased:
        pass
    return request


def unanswered(draft: Reply) -> list[Message]:
    """A conversation keeps every draft, and refuses more input until each call in it has a result."""
    return [
        result
        for message in draft.messages
        if (call_ids := [call.id for call in message.calls if call.id])
        for result in message.placeholder_results(call_ids, _NOT_RUN)
    ]


async def save_ids(
    request: GatewayRequest,
    turn: TurnResult | None,
    reply: Reply,
    last_draft: Reply | None,
) -> None:
    """`reply` is what the client gets, and `last_draft` what the provider said last, if it was asked."""
    body = request.protocol.body_of(reply) if reply.messages else reply.envelope
    ids: dict[str, Mismatch | None] = dict.fromkeys(await request.ids.produced_by(body))
    withheld = [*reply.withheld_items, *(() if reply.held_as else map(item_id, reply.messages))]
    ids |= {name: Mismatch() for name in withheld if name}
    unsent = _unsent(request) if turn and turn.row.status == "COMPLETED" else Mismatch()
    if reply.id in ids and reply.id != reply.held_as:
        ids[reply.id] = Mismatch(previous_id=reply.held_as) if reply.held_as else unsent
    if conversation := _conversation_key(request):
        ids[conversation] = None
        if not reply.held_as:
            owed = last_draft and Mismatch(unanswered=[each.raw for each in unanswered(last_draft)])
            ids[conversation] = owed or unsent
    ref = turn.session.ref if turn else request.ref
    is_replay = turn is not None and turn.replayed
    await request.ids.save(ids, ref and ref.session_id, turn.row if turn else None, replaces=not is_replay)


def _unsent(request: GatewayRequest) -> Mismatch:
    """What the provider lacks if this request's turn does not reach it either."""
    lacking = {"previous_id": request.fields.previous_id, "unsent_turns": request.mismatch.unsent_turns + 1}
    return request.mismatch.model_copy(update=lacking)


def _conversation_key(request: GatewayRequest) -> str | None:
    """Apart from the id itself, since naming a conversation does not make it the caller's."""
    conversation_id = request.fields.conversation_id
    return conversation_id and f"latest in\0{conversation_id}"


async def _with_items(services: Services, request: GatewayRequest, rows: dict[str, IdRow]) -> GatewayRequest:
    """Antiecho reads the item that a reference stands for, and the provider still gets the reference."""
    pairs = [
        (rows.get(name or ""), each)
        for name, each in zip(request.fields.item_ids, request.fields.messages, strict=True)
    ]
    stored = await _stored_items(
        services, request, [row for row, each in pairs if row and is_reference(each)]
    )
    read, sent = [], []
    for row, message in pairs:
        whole = stored.get(item_id(message), message) if is_reference(message) else message
        if row and row.mismatch is not None:
            alone = standing_alone(whole)
            read += alone
            sent += alone
        elif not (row and row.turn_id and is_reference(whole)) or await _observes(services, request, row):
            read.append(whole)  # which leaves out a reference to an erased turn
            sent.append(message)
    if sent != request.fields.messages:
        request = request.sending(request.protocol.with_messages(request.body, sent))
    return replace(request, fields=replace(request.fields, messages=read))


async def _stored_items(
    services: Services, request: GatewayRequest, rows: list[IdRow]
) -> dict[str | None, Message]:
    if not (turn_ids := {row.turn_id for row in rows if row.turn_id}):
        return {}
    bodies = await services.history.bodies(await find_rows(services.database, turn_ids))
    return {item_id(message): message for body in bodies.values() for message in body.output}


async def _observes(services: Services, request: GatewayRequest, row: IdRow) -> bool:
    ref = request.ref or SessionRef(row.tenant, row.session_id or "")
    return (request.options.mode or (await services.history.session(ref)).policy.mode) == "observe"


async def _follows_a_purge(services: Services, request: GatewayRequest, row: IdRow) -> bool:
    """For an id with no session. The provider's chain still holds what was purged."""
    return bool(row.turn_id and request.fields.previous_id) and not await _observes(services, request, row)


async def _continuing(services: Services, request: GatewayRequest, row: IdRow) -> GatewayRequest:
    ref = SessionRef(row.tenant, row.session_id or "")
    session = await services.history.session(ref, thread=row.thread_id)
    turn = await _completed(services, session, row)
    is_hidden = row.turn_id is not None and turn is None
    mismatch = Mismatch(**codec.decode(row.mismatch)) if row.mismatch else None
    is_its_thread = request.ref in (None, ref) and request.options.thread in (None, session.thread_name)
    request = replace(request, ref=request.ref or ref, parent_id=turn.id if turn and is_its_thread else None)
    if request.fields.previous_id:
        holds_hidden = (is_hidden or session.branch.ignored) and not await _observes(services, request, row)
        if holds_hidden or (mismatch and mismatch.previous_id is None):
            request = _from_stored_history(replace(request, ref=ref), has_its_calls=turn is not None)
            return _in_what_is_left(request, session) if is_hidden and not request.options.thread else request
    if mismatch is None:
        return request
    missing = [*map(Message, mismatch.unanswered), *await _last_turns(services, session, turn, mismatch)]
    body = request.protocol.with_previous(request.body, mismatch.previous_id)
    if missing:
        body = request.protocol.with_messages(body, [*missing, *request.protocol.read(body).messages])
    fields = replace(request.fields, previous_id=mismatch.previous_id)
    return replace(request.sending(body), fields=fields, mismatch=mismatch)


async def _completed(services: Services, session: Session, row: IdRow) -> TurnRow | None:
    """The id's turn, unless that is hidden. In a conversation, a failed one stands for its parent."""
    turn = row.turn_id and await find_row(services.database, session.id, row.turn_id)
    if turn and turn.status != "COMPLETED":
        turn = turn.parent_id and await find_row(services.database, session.id, turn.parent_id)
    return turn if turn and turn.forget_id is None else None


def _from_stored_history(request: GatewayRequest, *, has_its_calls: bool) -> GatewayRequest:
    """The provider's chain can't be used, so the prompt is built as for `X-History: new`."""
    protocol = request.protocol
    messages = [
        each if has_its_calls or each.role != "tool" else each.as_user_message(_ORPHAN_HEADING)
        for each in request.fields.messages
    ]
    return replace(
        request.sending(protocol.with_messages(protocol.with_previous(request.body, None), messages)),
        fields=replace(request.fields, messages=messages, previous_id=None, may_start_chain=True),
        options=request.options.model_copy(update={"history": "new"}),
    )


def _in_what_is_left(request: GatewayRequest, thread: Session) -> GatewayRequest:
    """After its own turn is gone, a request must not join whichever thread holds the head."""
    if thread.branch.tip_id and not thread.is_head_forgotten:
        return replace(request, parent_id=thread.branch.tip_id)
    return replace(request, options=request.options.model_copy(update={"history": "full"}))


async def _last_turns(
    services: Services, session: Session, turn: TurnRow | None, mismatch: Mismatch
) -> list[Message]:
    messages: list[Message] = []
    for _ in range(mismatch.unsent_turns):
        if turn is None or turn.forget_id is not None:
            break
        body = await services.history.body(turn)
        messages[:0] = [*body.input, *(alone for each in body.output for alone in standing_alone(each))]
        turn = await find_row(services.database, session.id, turn.parent_id) if turn.parent_id else None
    return await with_images(services.database, session.id, messages)
