"""The model's reasoning, in the places where providers put it."""

from typing import Any

from app.messages.shapes import Message

_BLOCK_TYPES = ("thinking", "redacted_thinking", "reasoning")
_BLOCK_FIELDS = ("thinking_blocks", "reasoning_details")
_TEXT_FIELDS = ("reasoning_content", "reasoning")
_SEALED_KEYS = ("signature", "data", "encrypted_content")


def is_reasoning_item(message: Message) -> bool:
    return message.get("role") is None and message["type"] == "reasoning"


def is_reasoning_part(part: dict[str, Any]) -> bool:
    return part.get("type") in _BLOCK_TYPES


def reasoning_of(message: Message) -> tuple[str, int]:
    """The readable reasoning, and the length of what is encrypted."""
    blocks = _blocks(message)
    texts = [message.get(name) for name in _TEXT_FIELDS]
    texts += [block.get(name) for block in blocks for name in ("thinking", "text", "summary")]
    sealed = [block.get(name) for block in (message, *blocks) for name in ("data", "encrypted_content")]
    return "\n".join(_strings(texts)), sum(map(len, _strings(sealed)))


def has_signed_reasoning(message: Message) -> bool:
    return message.get("role") == "assistant" and any(
        block.get(key) for block in _blocks(message) for key in _SEALED_KEYS
    )


def without_reasoning(message: Message) -> Message:
    if is_reasoning_item(message):
        kept = {key: value for key, value in message.items() if key not in ("content", "encrypted_content")}
        return kept | {"summary": []}
    copy = {key: value for key, value in message.items() if key not in _BLOCK_FIELDS + _TEXT_FIELDS}
    if "reasoning_content" in message and message.get("tool_calls"):
        copy["reasoning_content"] = ""  # DeepSeek refuses a call without the field, however old
    if message.get("role") is not None and isinstance(message.get("content"), list):
        copy["content"] = [part for part in message["content"] if not is_reasoning_part(part)] or ""
    return copy


def _blocks(message: Message) -> list[dict[str, Any]]:
    if is_reasoning_item(message):
        return _objects(message.get("summary")) + _objects(message.get("content"))
    blocks = [part for part in _objects(message.get("content")) if is_reasoning_part(part)]
    return blocks + [block for name in _BLOCK_FIELDS for block in _objects(message.get(name))]


def _objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _strings(values: list[Any]) -> list[str]:
    return [value for value in values if isinstance(value, str)]
