"""A new turn cuts the open one short, which keeps its input and gets no output."""

from typing import NamedTuple
from uuid import UUID

from app.history.branch import Place
from app.history.reader import History
from app.history.rows import require_row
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
    assert session.open_turn is not None
    row = await require_row(history.database, session.id, session.open_turn.id)
    body = await history.body(row)
    own = await placement_of(history, session, row)
    complete_row(row, Side.of([], digests), own.branch.tip, session.now)
    row.superseded_by = successor_id
    row.lease_digest = None
    write = TurnWrite(row, body, body.encode())

    new_input = _input_after(own, placement, request)
    if new_input is None:
        row.on_path = False
        return Interruption(write, placement.branch.tip, placement.input, placement)
    return Interruption(write, row.place, new_input, Placement(own.branch, own.input + new_input))


def _input_after(interrupted: Placement, successor: Placement, request: TurnRequest) -> list[Message] | None:
    """The successor's own input if it follows the interrupted turn. None if it starts another branch."""
    if request.parent_id is not None:
        return None
    if request.history == "new":
        return successor.input
    count = len(interrupted.input)
    resent = successor.input[:count]
    follows = successor.branch.tip == interrupted.branch.tip and (
        list(map(identity_of, resent)) == list(map(identity_of, interrupted.input))
    )
    return successor.input[count:] if follows else None
