"""Tools with which an agent manages its own context."""

from collections.abc import Sequence
from typing import Any
from uuid import UUID

from app.messages.dialects.tools import Tool
from app.messages.model import Message
from app.messages.text import clean
from app.offload import run_sized
from app.sessions.branches import set_ignored, unflagged
from app.sessions.schemas import Flags, Listed, Listing
from app.storage.branch import Branch, Turn
from app.storage.database import Connection, Executor
from app.storage.history import DEEPEST, History
from app.storage.paging import Page
from app.storage.repositories.sessions import Session, SessionRef
from app.storage.rows import require_row
from app.turns.placement import branch_before

_LABEL_CHARS = 60


def _tool(name: str, description: str, properties: dict[str, Any], required: list[str]) -> Tool:
    schema = {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
    return Tool(name, description, schema)


_TURN_IDS = {
    "turn_ids": {"type": "array", "items": {"type": "string"}, "description": "Ids from list_context."}
}
TOOLS = [
    _tool(
        "list_context",
        "Lists the latest turns of this conversation, oldest first: each one's id, a short label, "
        "its size in tokens and whether it is ignored.",
        {
            "limit": {"type": "integer", "description": "How many turns, from 1 to 1000. Default 100."},
            "after": {"type": "string", "description": "The `next` of the last listing, for older turns."},
        },
        [],
    ),
    _tool(
        "ignore_context",
        "Leaves turns out of your context from now on, such as a dead end or a large result that you "
        "are done with. Nothing is deleted, and unignore_context brings them back.",
        _TURN_IDS,
        ["turn_ids"],
    ),
    _tool("unignore_context", "Brings ignored turns back into your context.", _TURN_IDS, ["turn_ids"]),
    _tool(
        "search_context",
        "Searches all of this conversation by words and by meaning, also old tool results and what was cut "
        "from your context. Gives passages, best first, each with the turn_id and offset for read_context.",
        {
            "query": {"type": "string", "description": "Words, a name or a question."},
            "limit": {"type": "integer", "description": "How many passages. Default 5."},
        },
        ["query"],
    ),
    _tool(
        "read_context",
        "Reads a turn as it was recorded, such as a tool result that was truncated, a page at a time. "
        "While next_offset is not null, call again with it as the offset.",
        {
            "turn_id": {"type": "string", "description": "From a marker, search_context or list_context."},
            "offset": {"type": "integer", "description": "The character to start at. Default 0."},
            "max_chars": {"type": "integer", "description": "The page's size, up to 100000. Default 8000."},
        },
        ["turn_id"],
    ),
]


async def list_context(
    history: History, ref: SessionRef, listing: Listing, thread: str | None = None
) -> Page[Listed]:
    branch = await _agents_branch(history.database, await history.session(ref, thread=thread))
    limit = listing.limit or 100
    nodes = await history.nodes(
        unflagged(branch),
        limit=limit + 1,
        newest_first=True,
        through_depth=int(listing.after) if listing.after else DEEPEST,
    )
    turns = await history.turns(nodes[:limit][::-1])
    size = sum(turn.body.size for turn in turns)
    items = await run_sized(size, lambda: [_listed(turn, branch) for turn in turns])
    return {"items": items, "next": str(nodes[limit].depth) if len(nodes) > limit else None}


async def ignore_context(
    connection: Connection, session: Session, turn_ids: Sequence[UUID], ignored: bool
) -> Flags:
    return await set_ignored(
        connection, session, turn_ids, ignored, await _agents_branch(connection, session)
    )


async def _agents_branch(executor: Executor, session: Session) -> Branch:
    """An open turn may start a new branch, and that is the one its agent sees."""
    if session.open_turn is None or not session.open_turn.is_live:
        return session.branch
    row = await require_row(executor, session.id, session.open_turn.id)
    return await branch_before(executor, session, row)


def _listed(turn: Turn, branch: Branch) -> Listed:
    labels = (_label(turn.body.input[::-1]), _label(turn.body.output))
    return {
        "id": str(turn.node.id),
        "turn_number": turn.node.turn_number,
        "label": " → ".join(filter(None, labels)),
        "tokens": turn.node.tokens,
        "ignored": turn.node.id in branch.ignored,
    }


def _label(messages: Sequence[Message]) -> str:
    """The start of the first message that says or does something."""
    for message in messages:
        calls = ", ".join(f"{call.name}({call.arguments[:_LABEL_CHARS]})" for call in message.calls)
        said = message.text.lstrip() or calls or ("[image]" if message.images else "")
        if words := " ".join(clean(said[: 4 * _LABEL_CHARS]).split()):
            return f"{message.role}: {words[:_LABEL_CHARS]}{'…' if len(words) > _LABEL_CHARS else ''}"
    return ""
