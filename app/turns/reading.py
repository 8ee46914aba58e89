"""Lists a session's turns and messages."""

from uuid import UUID

from app.history.images import with_images
from app.history.reader import DEEPEST, History
from app.history.rows import ROW_COLUMNS, TurnRow, require_row
from app.history.sessions import SessionRef
from app.messages.shapes import Message
from app.turns.paging import Page, Paging
from app.turns.view import TurnJson, TurnResult, turns_json

_TURNS_PER_READ = 200


async def get_turn(history: History, ref: SessionRef, turn_id: UUID) -> TurnJson:
    session = await history.session(ref)
    session.require_saved()
    row = await require_row(history.database, session.id, turn_id)
    return await TurnResult(session, row, await history.body(row)).to_json(history)


async def list_turns(history: History, ref: SessionRef, paging: Paging, whole_tree: bool) -> Page[TurnJson]:
    """The active branch in its own order, or the whole tree by turn number."""
    session = await history.session(ref)
    session.require_saved()
    position, scope = ("turn_number", "true") if whole_tree else ("depth", "on_path")
    records = await history.database.fetch(
        f"SELECT {ROW_COLUMNS} FROM conversation_turns"
        f" WHERE conversation_id = $1 AND forget_id IS NULL AND {scope} AND {paging.sql(position, '$2')}",
        session.id,
        paging.bound,
    )
    return paging.page(
        await turns_json(history, session, [TurnRow(**record) for record in records[: paging.limit]]),
        [record[position] for record in records],
    )


async def visible_messages(history: History, ref: SessionRef, last: int | None) -> list[Message]:
    session = await history.session(ref)
    session.require_saved()
    newest_first: list[Message] = []
    through_depth = DEEPEST
    while last is None or len(newest_first) < last:
        limit = min(last or _TURNS_PER_READ, _TURNS_PER_READ)
        places = await history.places(
            session.branch, limit=limit, newest_first=True, through_depth=through_depth
        )
        for turn in await history.turns(places):
            newest_first += reversed(turn.messages)
        if len(places) < limit:
            break
        through_depth = places[-1].depth - 1
    return await with_images(history.database, session.id, newest_first[:last][::-1])
