"""What counts as a message: an OpenAI chat message, or an item of the Responses API."""

from typing import Any, Literal

Message = dict[str, Any]
Role = Literal["system", "user", "assistant", "tool"]

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}


def role_of(message: Message) -> Role:
    """Who speaks. Responses items have no role, so their type decides."""
    if (role := message.get("role")) is not None:
        return _ROLES[role]
    return "tool" if message["type"].endswith(("_output", "_response")) else "assistant"


def as_messages(value: Any, role_of_text: Role) -> list[Message]:
    """Takes a string, one message or a list. Raises `ValueError` naming the message at fault."""
    if isinstance(value, str):
        return [{"role": role_of_text, "content": value}]
    messages = [value] if isinstance(value, dict) else value
    if not isinstance(messages, list):
        raise ValueError("must be a string, a message or a list of messages")
    for index, message in enumerate(messages):
        if fault := fault_of(message):
            raise ValueError(f"message {index} {fault}")
    return messages


def fault_of(message: Any) -> str | None:
    """Why this is no message, if it is none. Fields that Antiecho does not read are not checked."""
    if not isinstance(message, dict):
        return "must be an object"
    role, kind = message.get("role"), message.get("type")
    if not isinstance(kind, str | None):
        return "has a `type` that is not a string"
    if role is None:
        return None if kind and kind != "message" else "needs a `role`, or the `type` of a Responses item"
    if not isinstance(role, str) or role not in _ROLES:
        return f"has an unknown `role`; use one of {', '.join(_ROLES)}"
    if not (isinstance(message.get("content"), str | None) or _is_objects(message["content"])):
        return "has a `content` that is not a string, null or a list of parts"
    if message.get("tool_calls") is not None and not _is_objects(message["tool_calls"]):
        return "has `tool_calls` that are not a list of objects"
    if not isinstance(message.get("tool_call_id"), str | None):
        return "has a `tool_call_id` that is not a string"
    return None


def _is_objects(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)
