"""The wire formats of a message. Nothing outside this package knows the name of a message's field.

Stored messages carry no tag, and a session may mix formats, so each message is recognised by its shape.
"""

from typing import Any

from app.messages.dialects import anthropic, responses
from app.messages.dialects.base import Dialect
from app.messages.dialects.chat import ROLES, Chat
from app.messages.parts import Json

CHAT = Chat()
_ITEM = responses.ResponsesItem()
_RESPONSES = responses.ResponsesMessage()
_ANTHROPIC = anthropic.Anthropic()
_TEXT_OR_NULL = (str, type(None))


def dialect_of(raw: Json) -> Dialect:
    """A message that all three could have written, such as a role with a string, is read as Chat."""
    if raw.get("role") is None:
        return _ITEM
    if isinstance(blocks := raw.get("content"), list):
        if anthropic.recognises(raw["role"], blocks):
            return _ANTHROPIC
        if responses.recognises(blocks):
            return _RESPONSES
    return CHAT


def fault_of(raw: Any, *, any_role: bool = False) -> str | None:
    """Why this is no message, if it is none. Fields that Antiecho does not read are not checked."""
    if not isinstance(raw, dict):
        return "must be an object"
    role, kind = raw.get("role"), raw.get("type")
    if not isinstance(kind, _TEXT_OR_NULL):
        return "has a `type` that is not a string"
    if role is None:
        return None if kind and kind != "message" else "needs a `role`, or the `type` of a Responses item"
    if not isinstance(role, str) or not (role in ROLES or (any_role and "content" in raw)):
        return f"has an unknown `role`; use one of {', '.join(ROLES)}"
    if not (isinstance(raw.get("content"), _TEXT_OR_NULL) or _is_objects(raw["content"])):
        return "has a `content` that is not a string, null or a list of parts"
    if raw.get("tool_calls") is not None and not _is_objects(raw["tool_calls"]):
        return "has `tool_calls` that are not a list of objects"
    if not isinstance(raw.get("tool_call_id"), _TEXT_OR_NULL):
        return "has a `tool_call_id` that is not a string"
    return None


def _is_objects(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)
