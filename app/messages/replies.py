"""A provider's reply as a message that can be sent to a provider again."""

from typing import Any

from app.messages.calls import calls_of
from app.messages.images import attachments_of
from app.messages.shapes import Message
from app.messages.text import text_of

_REPLY_ONLY = ("annotations", "executed_tools")
_REFUSED_IF_BLANK = ("refusal", "audio", "function_call", "tool_calls", "reasoning", "reasoning_details")


def as_resent(reply: Message) -> Message:
    """Without the fields that only a reply may have. Fields that Antiecho does not know stay."""
    if reply.get("role") != "assistant":
        return reply
    resent = {name: value for name, value in reply.items() if not _is_reply_only(name, value)}
    if isinstance(audio := resent.get("audio"), dict) and "id" in audio:
        resent["audio"] = {"id": audio["id"]}
    if "tool_calls" in resent:
        resent["tool_calls"] = [_resent_call(call) for call in resent["tool_calls"]]
    return reply if resent == reply else resent


def is_empty_reply(reply: Message) -> bool:
    """Responses items don't count: the reasoning item before one is refused without it."""
    return (
        reply.get("role") == "assistant"
        and "type" not in reply
        and not (text_of(reply).strip() or calls_of(reply) or attachments_of(reply) or reply.get("audio"))
    )


def _is_reply_only(name: str, value: Any) -> bool:
    if name == "reasoning_content":  # DeepSeek wants even an empty one back
        return value is None
    return name in _REPLY_ONLY or (name in _REFUSED_IF_BLANK and _is_blank(value))


def _resent_call(call: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in call.items()
        if name != "index" and not (name == "custom" and _is_blank(value))
    }


def _is_blank(value: Any) -> bool:
    """Snowflake fills the objects that it does not use with empty values."""
    return not (any(value.values()) if isinstance(value, dict) else value)
