"""A stretch of the active branch with its forks: what the console shows at one time."""

from uuid import UUID

from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from app.console.forks import Fork, read_forks
from app.history.reader import DEEPEST, History
from app.history.rows import ROW_COLUMNS, TurnRow, find_row
from app.history.sessions import Session, SessionRef
from app.turns.view import TurnJson, turns_json

_LARGE_TURN_TOKENS = 5000
_ON_PATH = "FROM conversation_turns WHERE conversation_id = $1 AND on_path AND forget_id IS NULL"
_DEPTH = f"SELECT depth {_ON_PATH} AND turn_number = $2"
_BEFORE = f"SELECT {ROW_COLUMNS} {_ON_PATH} AND depth < $2 ORDER BY depth DESC LIMIT $3"
_ONWARD = f"SELECT {ROW_COLUMNS} {_ON_PATH} AND depth >= $2 ORDER BY depth LIMIT $3"


class ExcerptRange(BaseModel):
    """The turns before turn number `at`, and from it onward. With no such turn, as many of the newest."""

    at: int | None = Field(None, ge=1, le=DEEPEST)
    before: int = Field(40, ge=0, le=200)
    onward: int = Field(0, ge=0, le=200)


class Entry(TypedDict):
    """`turn` is left out if it is large or holds images: the page reads it once, when it comes into view."""

    id: str
    turn_number: int
    revision: int
    ignored: bool
    turn: TurnJson | None
    forks: list[Fork]


class Excerpt(TypedDict):
    entries: list[Entry]
    has_earlier: bool
    has_later: bool
    forks_at_end: list[Fork]


async def read_excerpt(history: History, ref: SessionRef, wanted: ExcerptRange) -> Excerpt:
    session = await history.session(ref)
    rows, has_earlier, has_later = await _rows(history, session, wanted)
    live_id = session.open_turn.id if session.open_turn and session.open_turn.is_live else None
    forks = await read_forks(history.database, session, live_id)
    if live_id and not has_later and (live := await find_row(history.database, session.id, live_id)):
        rows = [*(row for row in rows if row.id != live_id), live]
    small = [row for row in rows if row.tokens < _LARGE_TURN_TOKENS and not row.image_hashes]
    turns = {UUID(turn["id"]): turn for turn in await turns_json(history, session, small)}
    entries: list[Entry] = [
        {
            "id": str(row.id),
            "turn_number": row.turn_number,
            "revision": row.revision,
            "ignored": row.id in session.branch.ignored,
            "turn": turns.get(row.id),
            "forks": forks.pop(row.parent_id, []),
        }
        for row in rows
    ]
    head_id = session.branch.tip_id
    return {
        "entries": entries,
        "has_earlier": has_earlier,
        "has_later": has_later,
        "forks_at_end": [] if has_later else forks.get(head_id, []),
    }


async def _rows(history: History, session: Session, wanted: ExcerptRange) -> tuple[list[TurnRow], bool, bool]:
    """The rows in order, and whether the branch goes on before and after them."""
    database = history.database
    depth = await database.fetchval(_DEPTH, session.id, wanted.at) if wanted.at else None
    count = wanted.before if depth else wanted.before + wanted.onward
    before = await database.fetch(_BEFORE, session.id, depth or DEEPEST, count + 1)
    onward = await database.fetch(_ONWARD, session.id, depth, wanted.onward + 1) if depth else []
    rows = [TurnRow(**record) for record in [*reversed(before[:count]), *onward[: wanted.onward]]]
    return rows, len(before) > count, len(onward) > wanted.onward
