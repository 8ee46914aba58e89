"""What the marker of a cut says beside its length: how an agent reads the rest."""

import re
from collections.abc import Sequence
from typing import NamedTuple
from uuid import UUID

from app.memory.recall.segments import searchable_text
from app.messages.model import Message
from app.messages.parts import Json
from app.messages.schemas import tool_names

_READ_TOOL = re.compile(r"(?<![a-zA-Z0-9])read_context$")  # an MCP client puts its server's name before it
_OPENING_CHARS = 2000


class Origin(NamedTuple):
    """Where `read_context` finds a message. An input that is not stored has no turn."""

    turn_id: UUID | None
    offset: int


def offers_reading(tools: Sequence[Json] | None) -> bool:
    return any(_READ_TOOL.search(name) for name in tool_names(tools or ()))


def remark(message: Message, origin: Origin | None, text: str, start: int, end: int) -> str:
    """`text` is the message's, or that of one of its results or arguments."""
    if origin is None:
        return ""
    if origin.turn_id is None:
        return "; find them with search_context, then read_context"
    place = searchable_text(message).find(text[:_OPENING_CHARS])
    offset = origin.offset + (place + start if place >= 0 else 0)
    return f'; read_context(turn_id="{origin.turn_id}", offset={offset})'
