"""Reads and writes stored summaries."""

from typing_extensions import TypedDict

from app.history.branch import Branch
from app.history.reader import History
from app.memory.outline import read_outline
from app.messages import codec


class SummaryJson(TypedDict):
    text: str
    through_turn: int


async def current_summary(history: History, branch: Branch) -> SummaryJson | None:
    """The branch's newest rolling summary that covers no hidden text."""
    outline = await read_outline(history.database, branch, branch.depth, rolling=True)
    row = outline.rolling and await history.database.fetchrow(
        "SELECT s.data, t.turn_number FROM summaries s JOIN conversation_turns t ON t.id = s.end_turn_id"
        " WHERE s.id = $1",
        outline.rolling.id,
    )
    return {"text": codec.decode(row["data"])["text"], "through_turn": row["turn_number"]} if row else None
