"""Lists a session's threads, turns and messages."""

from uuid import UUID

from typing_extensions import TypedDict

from app.history.errors import ThreadNotFound
from app.history.images import with_images
from app.history.reader import DEEPEST, History
from app.history.rows import ROW_COLUMNS, TurnRow, require_row
from app.history.sessions import Session, SessionRef, ThreadOf
from app.messages.shapes import Message
from app.turns.paging import Page, Paging
from app.turns.view import TurnJson, TurnResult, turns_json

_TURNS_PER_READ = 200
_THREADS = """
    SELECT id, name, position, turn_count,
        (SELECT id FROM conversation_turns WHERE id = threads.head_id AND forget_id IS NULL) AS head_id
    FROM threads JOIN (
        SELECT thread_id AS id, count(*) AS turn_count FROM conversation_turns
        WHERE conversation_id = $1 AND forget_id IS NULL GROUP BY thread_id
    ) counted USING (id)
    WHERE conversation_id = $1
"""


class ThreadJson(TypedDict):
    id: str
    name: str | None
    head_id: str | None
    turn_count: int


async def get_turn(history: History, ref: SessionRef, turn_id: UUID) -> TurnJson:
    session = await history.session(ref, thread=ThreadOf(turn_id))
    session.require_saved()
    row = await require_row(history.database, session.id, turn_id)
    return await TurnResult(session, row, await history.body(row)).to_json(history)


async def list_threads(history: History, ref: SessionRef, paging: Paging) -> Page[ThreadJson]:
    """In the order of their start. One whose turns are all forgotten is left out."""
    session = await history.session(ref)
    session.require_saved()
    rows = await history.database.fetch(
        f"{_THREADS} AND {paging.sql('position', '$2')}", session.id, paging.bound
    )
    threads: list[ThreadJson] = [
        {
            "id": str(row["id"]),
            "name": row["name"],
            "head_id": str(row["head_id"]) if row["head_id"] else None,
            "turn_count": row["turn_count"],
        }
        for row in rows
    ]
    return paging.page(threads, [row["position"] for row in rows])


async def list_turns(
    history: History, ref: SessionRef, paging: Paging, whole_tree: bool, thread_id: UUID | None = None
) -> Page[TurnJson]:
    """A thread's active branch in its own order, or by turn number the whole tree of one or all threads."""
    session = await _saved_session(history, ref, thread_id)
    position, scope = "depth", "thread_id = $3 AND on_path"
    if whole_tree:
        position, scope = "turn_number", "thread_id = coalesce($3, thread_id)"
    records = await history.database.fetch(
        f"SELECT {ROW_COLUMNS} FROM conversation_turns"
        f" WHERE conversation_id = $1 AND forget_id IS NULL AND {scope} AND {paging.sql(position, '$2')}",
        session.id,
        paging.bound,
        thread_id if whole_tree else session.thread_id,
    )
    return paging.page(
        await turns_json(history, session, [TurnRow(**record) for record in records[: paging.limit]]),
        [record[position] for record in records],
    )


async def visible_messages(
    history: History, ref: SessionRef, last: int | None, thread_id: UUID | None = None
) -> list[Message]:
    session = await _saved_session(history, ref, thread_id)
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


async def _saved_session(history: History, ref: SessionRef, thread_id: UUID | None) -> Session:
    session = await history.session(ref, thread=thread_id)
    session.require_saved()
    if thread_id is not None and not session.is_thread_saved:
        raise ThreadNotFound
    return session
