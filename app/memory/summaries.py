"""Reads and writes stored summaries."""

from collections.abc import Sequence

from typing_extensions import TypedDict

from app.history.branch import Branch
from app.history.reader import History
from app.memory.errors import BranchMoved
from app.memory.extractive import render
from app.memory.lines import Line
from app.memory.outline import Outline, Stored, read_outline
from app.memory.tree import Digest, Node
from app.messages import codec
from app.storage.database import Connection, Executor


class SummaryJson(TypedDict):
    text: str
    through_turn: int


async def current_summary(history: History, branch: Branch) -> SummaryJson | None:
    """The branch's newest rolling summary that covers no hidden text."""
    try:
        outline = await read_outline(history.database, branch, branch.depth, rolling=True)
    except BranchMoved:
        return None
    row = outline.rolling and await history.database.fetchrow(
        "SELECT s.data, t.turn_number FROM summaries s JOIN conversation_turns t ON t.id = s.end_turn_id"
        " WHERE s.id = $1",
        outline.rolling.id,
    )
    return {"text": text_of_digest(_decode(row["data"])), "through_turn": row["turn_number"]} if row else None


def text_of_digest(digest: Digest) -> str:
    return render(digest.lines) if digest.text is None else digest.text


async def load_nodes(executor: Executor, wanted: Sequence[Stored]) -> list[Node]:
    """In order. One that was discarded meanwhile is left out, which leaves a gap."""
    if not wanted:
        return []
    rows = await executor.fetch(
        "SELECT after_depth, end_depth, end_turn_id, messages_through, rank, data FROM summaries"
        " WHERE id = ANY($1) ORDER BY end_depth",
        [stored.id for stored in wanted],
    )
    return [
        Node(after, end, turn, count, rank, _decode(data)) for after, end, turn, count, rank, data in rows
    ]


async def save_node(connection: Connection, branch: Branch, outline: Outline, node: Node) -> None:
    await connection.execute(
        "INSERT INTO summaries (conversation_id, thread_id, after_depth, end_depth, end_turn_id,"
        " ignored_depths, messages_through, rank, model, data)"
        " VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)",
        branch.conversation_id,
        branch.thread_id,
        node.after_depth,
        node.end_depth,
        node.end_turn_id,
        outline.ignored_between(node.after_depth, node.end_depth),
        node.messages_through,
        node.rank,
        None if node.digest.text is None else branch.policy.summary_model,
        codec.encode(node.digest),
    )


def _decode(data: bytes) -> Digest:
    lines, text = codec.decode(data)
    return Digest([Line(*line) for line in lines], text)
