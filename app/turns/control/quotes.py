"""Responses that quote a turn. Kept for a retry, they are one more copy of its text."""

from typing import Any
from uuid import UUID

from typing_extensions import TypedDict

from app.storage.database import Connection


class Quote(TypedDict):
    quoted_turn: str
    content: Any


def quote(turn_id: UUID, content: Any) -> Quote:
    return {"quoted_turn": str(turn_id), "content": content}


async def drop_quotes(connection: Connection, conversation_id: int, turn_id: UUID | None = None) -> None:
    """Of one turn, or of all. Their keys stay, and a retry gets 410."""
    await connection.execute(
        "UPDATE idempotency_keys SET response = NULL"
        " WHERE conversation_id = $1 AND substring(response FOR length($2::bytea)) = $2",
        conversation_id,
        f'{{"quoted_turn":"{turn_id or ""}'.encode(),
    )
