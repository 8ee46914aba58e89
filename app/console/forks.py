"""The side branches that leave the active one."""

from collections.abc import Sequence
from uuid import UUID

import asyncpg
from typing_extensions import TypedDict

from app.history.rows import Status
from app.history.sessions import Session
from app.offload import run_sized
from app.storage.database import Executor

_BYTES_PER_ROW = 100
_SIDE_TURNS = """
    SELECT id, parent_id, turn_number, status FROM conversation_turns
    WHERE conversation_id = $1 AND thread_id = $3 AND NOT on_path AND forget_id IS NULL
        AND id IS DISTINCT FROM $2
    ORDER BY depth DESC, turn_number
"""


class Fork(TypedDict):
    """A line of turns from `first_id` to the newest tip below it. An unfinished turn is a line of one."""

    first_id: str
    first_number: int
    tip_id: str
    tip_number: int
    length: int
    status: Status


Forks = dict[UUID | None, list[Fork]]


async def read_forks(executor: Executor, session: Session, live_turn_id: UUID | None) -> Forks:
    """By the turn that they follow. The turn that is being answered is no fork."""
    rows = await executor.fetch(_SIDE_TURNS, session.id, live_turn_id, session.thread_id)
    return await run_sized(len(rows) * _BYTES_PER_ROW, lambda: _fold(rows))


def _fold(deepest_first: Sequence[asyncpg.Record]) -> Forks:
    forks: Forks = {}
    for row in deepest_first:
        below = [fork for fork in forks.pop(row["id"], ()) if fork["status"] == "COMPLETED"]
        newest = max(below, key=lambda fork: fork["tip_number"], default=None)
        forks.setdefault(row["parent_id"], []).append(
            {
                "first_id": str(row["id"]),
                "first_number": row["turn_number"],
                "tip_id": newest["tip_id"] if newest else str(row["id"]),
                "tip_number": newest["tip_number"] if newest else row["turn_number"],
                "length": newest["length"] + 1 if newest else 1,
                "status": row["status"],
            }
        )
    return forks
