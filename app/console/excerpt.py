"""A stretch of the active branch with its forks: what the console shows at one time."""

from collections.abc import Sequence
from typing import Any
from uuid import UUID

from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from app.offload import run_sized
from app.storage.branch import Body
from app.storage.history import DEEPEST, History
from app.storage.repositories import branches
from app.storage.repositories.sessions import SessionRef, ThreadOf
from app.storage.repositories.threads import latest_threads
from app.storage.rows import Status, find_row
from app.turns.reading import TurnJson, turns_json

_BYTES_PER_ROW = 100
_LARGE_TURN_TOKENS = 5000


class Fork(TypedDict):
    """A line of turns from `first_id` to the newest tip below it. An unfinished turn is a line of one."""

    first_id: str
    first_number: int
    tip_id: str
    tip_number: int
    length: int
    status: Status


Forks = dict[UUID | None, list[Fork]]


def _fold(deepest_first: Sequence[branches.OffPathTurn]) -> Forks:
    """By the turn that they follow."""
    forks: Forks = {}
    for row in deepest_first:
        below = [fork for fork in forks.pop(row.id, ()) if fork["status"] == "COMPLETED"]
        newest = max(below, key=lambda fork: fork["tip_number"], default=None)
        forks.setdefault(row.parent_id, []).append(
            {
                "first_id": str(row.id),
                "first_number": row.turn_number,
                "tip_id": newest["tip_id"] if newest else str(row.id),
                "tip_number": newest["tip_number"] if newest else row.turn_number,
                "length": newest["length"] + 1 if newest else 1,
                "status": row.status,
            }
        )
    return forks


class ExcerptRange(BaseModel):
    """The turns before turn number `at`, and from it onward. With no such turn, as many of the newest."""

    at: int | None = Field(None, ge=1, le=DEEPEST)
    before: int = Field(40, ge=0, le=200)
    onward: int = Field(0, ge=0, le=200)
    thread: UUID | None = None


class Entry(TypedDict):
    """`turn` is left out if it is large or holds images: the page reads it once, when it comes into view."""

    id: str
    turn_number: int
    revision: int
    ignored: bool
    turn: TurnJson | None
    forks: list[Fork]


class Excerpt(TypedDict):
    """`last_prompt` says what the gateway sent for the thread's newest turn, if that came through it."""

    thread_id: str
    tip_id: str | None
    last_prompt: dict[str, Any] | None
    has_ignored: bool
    entries: list[Entry]
    has_earlier: bool
    has_later: bool
    forks_at_end: list[Fork]


async def read_excerpt(history: History, ref: SessionRef, wanted: ExcerptRange) -> Excerpt:
    session = await history.session(ref, thread=wanted.thread)
    if wanted.thread is None and session.head_thread_id is None:  # all of its threads are named
        for latest in await latest_threads(history.database, session, 1):
            session = await history.session(ref, thread=latest.id)
    rows, has_earlier, has_later = await branches.turns_around(
        history.database, session.thread_id, wanted.at, wanted.before, wanted.onward
    )
    live_id = session.open_turn.id if session.open_turn and session.open_turn.is_live else None
    # The turn that is being answered is no fork.
    off_path = await branches.off_path_turns(history.database, session, but=live_id)
    forks = await run_sized(len(off_path) * _BYTES_PER_ROW, lambda: _fold(off_path))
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
    tip = session.branch.tip if session.visible_head_id else None
    newest = await history.bodies([tip] if tip else [])
    return {
        "thread_id": str(session.thread_id),
        "tip_id": str(tip.id) if tip else None,
        "last_prompt": next(map(_prompt_of, newest.values()), None),
        "has_ignored": bool(session.branch.ignored),
        "entries": entries,
        "has_earlier": has_earlier,
        "has_later": has_later,
        "forks_at_end": [] if has_later else forks.get(head_id, []),
    }


def _prompt_of(body: Body) -> dict[str, Any] | None:
    kept = body.details.get("gateway", {})
    if "prompt" not in kept:
        return None
    return {**kept["prompt"], "attempts": kept["attempts"], "model": body.details.get("model")}


async def read_fork(history: History, ref: SessionRef, tip_id: UUID) -> list[dict[str, Any]]:
    """The turns from where it leaves the active branch down to its tip."""
    session = await history.session(ref, thread=ThreadOf(tip_id))
    rows = {row.id: row for row in await branches.off_path_turns(history.database, session, but=None)}
    line = []
    row = rows.get(tip_id)
    while row is not None:
        line.append({"id": str(row.id), "turn_number": row.turn_number})
        row = rows.get(row.parent_id) if row.parent_id else None
    return line[::-1]
