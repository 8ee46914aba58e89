"""Where new input goes: below which turn, and how much of it is new."""

from contextlib import suppress
from typing import NamedTuple

from app.context.request import ContextRequest
from app.history.branch import Branch
from app.history.errors import TurnErased
from app.history.images import with_images
from app.history.reader import History
from app.history.rows import TurnRow, require_row
from app.history.sessions import Session
from app.history.tree import branch_at
from app.messages.shapes import Message, role_of
from app.turns.alignment import align
from app.turns.requests import HistoryMode


class Placement(NamedTuple):
    branch: Branch
    input: list[Message]


async def place_input(
    history: History, branch: Branch, session: Session, messages: list[Message], mode: HistoryMode
) -> Placement:
    if mode == "new" or not messages:
        return Placement(branch, messages)
    parent_id, new = await align(history.database, branch, without_system(messages))
    if parent_id != branch.tip_id:
        branch = await branch_at(history.database, session, parent_id)
    return Placement(branch, new)


def without_system(messages: list[Message]) -> list[Message]:
    """A system prompt may change with every request, and is never stored as history."""
    return [message for message in messages if role_of(message) != "system"]


def with_system_of(request: ContextRequest, messages: list[Message]) -> ContextRequest:
    """The system prompt of a whole history, unless the request has its own."""
    if request.system is not None:
        return request
    return request.model_copy(update={"system": [each for each in messages if role_of(each) == "system"]})


async def placement_of(history: History, session: Session, row: TurnRow) -> Placement:
    """Where a stored turn's own input stands."""
    body = await history.body(row)
    return Placement(
        await branch_at(history.database, session, row.parent_id),
        await with_images(history.database, session.id, body.input),
    )


async def pending_placement(history: History, session: Session) -> Placement:
    """The open turn's input if there is one, and else nothing after the head."""
    if session.open_turn is not None and session.open_turn.is_live:
        with suppress(TurnErased):  # since the session was read
            row = await require_row(history.database, session.id, session.open_turn.id)
            return await placement_of(history, session, row)
    return Placement(session.branch, [])
