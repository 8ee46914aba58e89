"""A new turn cuts the open one short, which keeps its input and gets no output."""

from typing import NamedTuple
from uuid import UUID

from app.history.branch import Place
from app.history.reader import History
from app.history.rows import TurnRow, require_row
from app.history.sessions import Session
from app.messages.identity import identity_of
from app.messages.shapes import Message
from app.storage.digests import Digests
from app.turns.change import TurnWrite
from app.turns.completion import complete_row
from app.turns.content import Side
from app.turns.placement import Placement, placement_of
from app.turns.requests import TurnRequest


class Interruption(NamedTuple):
    write: TurnWrite
    parent: Place | None
    new_input: list[Message]
    placement: Placement  # what the new turn's model sees: the stored branch, and all input after it


async def interrupt(
    history: History,
    session: Session,
    request: TurnRequest,
    placement: Placement,
    successor_id: UUID,
    digests: Digests,
) -> Interruption:
    write, own = await _cut_short(history, session, successor_id, digests)
    row = write.row
    new_input = _input_after(own, placement, request)
    if new_input is None:
        row.on_path = False
        return Interruption(write, placement.branch.tip, placement.input, placement)
    return Interruption(
        write, row.place, new_input, Placement(own.branch, own.input + new_input, placement.search)
    )


async def interrupt_beside(
    history: History, session: Session, successor_id: UUID, digests: Digests
) -> TurnWrite:
    """Cuts short the open turn of a thread that the new turn does not go to."""
    write, _ = await _cut_short(history, session, successor_id, digests)
    write.row.on_path = False
    return write


async def resends_open_turn(
    history: History, session: Session, request: TurnRequest, placement: Placement
) -> bool:
    _, own = await _open_turn(history, session)
    return request.history == "full" and _input_after(own, placement, request) is not None


async def _open_turn(history: History, session: Session) -> tuple[TurnRow, Placement]:
    assert session.open_turn is not None
    row = await require_row(history.database, session.id, session.open_turn.id)
    return row, await placement_of(history, session, row)


async def _cut_short(
    history: History, session: Session, successor_id: UUID, digests: Digests
) -> tuple[TurnWrite, Placement]:
    row, own = await _open_turn(history, session)
    body = await history.body(row)
    complete_row(row, Side.of([], digests), own.branch.tip, session.now)
    row.superseded_by = successor_id
    row.lease_digest = None
    return TurnWrite(row, body, body.encode()), own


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
