"""Messages of OpenAI's Chat Completions, with the fields that compatible providers add."""

from collections.abc import Sequence
from typing import Any

from app.messages.dialects.base import (
    Dialect,
    as_string,
    attachments_in,
    is_reasoning,
    read_call,
    short_call,
    text_in,
)
from app.messages.parts import Json, Part, Role, Text, ToolCall
from app.messages.text import Cut

ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}

_REPLY_ONLY = ("annotations", "executed_tools")
_REFUSED_IF_BLANK = ("refusal", "audio", "function_call", "tool_calls", "reasoning", "reasoning_details")


def new_message(role: Role, text: str) -> Json:
    """Every protocol takes a message of this shape."""
    return {"role": role, "content": text}


class Chat(Dialect):
    def role(self, raw: Json) -> Role:
        """A provider's own role, such as `ipython`, counts as `system`, which is never stored or cut."""
        return ROLES.get(raw["role"], "system")

    def text(self, raw: Json) -> str:
        return text_in(raw.get("content")) or text_in(raw.get("refusal"))

    def name(self, raw: Json) -> str | None:
        name = raw.get("name")
        return name if isinstance(name, str) and self.role(raw) != "tool" else None

    def parts(self, raw: Json) -> list[Part]:
        role, content = ROLES.get(raw["role"]), raw.get("content")
        if role == "tool":
            call_id = raw.get("name" if raw["role"] == "function" else "tool_call_id")
            return [self.read_result(as_string(call_id), self.text(raw), content)]
        parts = self.read_body(content)
        if role != "assistant":
            return parts
        if refusal := text_in(raw.get("refusal")):
            parts.append(Text(refusal, is_refusal=True))
        return [*self.read_reasoning(raw), *parts, *_calls(raw)]

    def is_empty_reply(self, raw: Json) -> bool:
        """A Responses message never is: the reasoning item before it is refused without it."""
        return (
            raw["role"] == "assistant"
            and "type" not in raw
            and not (
                self.text(raw).strip()
                or _calls(raw)
                or attachments_in(raw.get("content"))
                or raw.get("audio")
            )
        )

    def as_resent(self, raw: Json) -> Json:
        resent = {name: value for name, value in raw.items() if not _is_reply_only(name, value)}
        if isinstance(audio := resent.get("audio"), dict) and "id" in audio:
            resent["audio"] = {"id": audio["id"]}
        if "tool_calls" in resent:
            resent["tool_calls"] = [_resent_call(call) for call in resent["tool_calls"]]
        return raw if resent == raw else resent

    def with_short_arguments(self, raw: Json, cut: Cut) -> Json:
        if _has_legacy_call(raw):
            return raw | {"function_call": short_call(raw["function_call"], cut)}
        if not raw.get("tool_calls"):
            return raw
        return raw | {"tool_calls": [_short_tool_call(call, cut) for call in raw["tool_calls"]]}

    def without_reasoning(self, raw: Json) -> Json:
        copy = super().without_reasoning(raw)
        if "reasoning_content" in raw and raw.get("tool_calls"):
            copy["reasoning_content"] = ""  # DeepSeek refuses a call without the field, however old
        if isinstance(raw.get("content"), list):
            copy["content"] = [block for block in raw["content"] if not is_reasoning(block)] or ""
        return copy

    def results_for(self, raw: Json, call_ids: Sequence[str], text: str) -> list[Json]:
        role, key = ("function", "name") if _has_legacy_call(raw) else ("tool", "tool_call_id")
        return [{"role": role, key: call_id, "content": text} for call_id in call_ids]


def _has_legacy_call(raw: Json) -> bool:
    """Snowflake puts one with no name into every reply."""
    return isinstance(call := raw.get("function_call"), dict) and bool(call.get("name"))


def _calls(raw: Json) -> list[ToolCall]:
    if _has_legacy_call(raw):
        return [read_call(raw["function_call"]["name"], raw["function_call"])]
    return [
        read_call(call.get("id"), call.get("function") or call.get("custom"))
        for call in raw.get("tool_calls") or ()
    ]


def _short_tool_call(call: Json, cut: Cut) -> Json:
    kinds = (kind for kind in ("function", "custom") if isinstance(call.get(kind), dict))
    return call | {kind: short_call(call[kind], cut) for kind in kinds}


def _is_reply_only(name: str, value: Any) -> bool:
    if name == "reasoning_content":  # DeepSeek wants even an empty one back
        return value is None
    return name in _REPLY_ONLY or (name in _REFUSED_IF_BLANK and _is_blank(value))


def _resent_call(call: Json) -> Json:
    return {
        name: value
        for name, value in call.items()
        if name != "index" and not (name == "custom" and _is_blank(value))
    }


def _is_blank(value: Any) -> bool:
    """Snowflake fills the objects that it does not use with empty values."""
    return not (any(value.values()) if isinstance(value, dict) else value)
