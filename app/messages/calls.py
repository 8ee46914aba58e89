"""Tool calls and results, read the same way from chat messages and Responses items."""

from typing import Any, NamedTuple

from app.messages import codec
from app.messages.shapes import Message, role_of


class ToolCall(NamedTuple):
    id: str
    name: str
    arguments: str


def calls_of(message: Message) -> list[ToolCall]:
    """The calls in this message that the caller must answer with a result."""
    if message.get("role") is None:
        if role_of(message) != "assistant" or "call_id" not in message:
            return []
        return [_call(message["call_id"], {"name": message["type"], **message})]
    if message["role"] != "assistant":
        return []
    if isinstance(legacy := message.get("function_call"), dict):
        return [_call(legacy.get("name"), legacy)]
    return [
        _call(call.get("id"), call.get("function") or call.get("custom"))
        for call in message.get("tool_calls") or ()
    ]


def answered_call_id(message: Message) -> str | None:
    """The id of the call that this message answers, if it is a tool result."""
    if role_of(message) != "tool":
        return None
    field = {"tool": "tool_call_id", "function": "name"}.get(message.get("role") or "", "call_id")
    return _as_text(message.get(field))


def _call(call_id: Any, fields: Any) -> ToolCall:
    fields = fields if isinstance(fields, dict) else {}
    arguments = next((fields[key] for key in ("arguments", "input", "action") if key in fields), None)
    return ToolCall(_as_text(call_id), _as_text(fields.get("name")), _as_text(arguments))


def _as_text(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else codec.as_text(value)
