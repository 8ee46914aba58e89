"""Messages as other tools save them, rewritten in OpenAI's shape."""

from typing import Any

from app.errors import InvalidRequest
from app.messages import codec
from app.messages.shapes import Message

_ROLE_FIELDS = ("role", "from", "speaker", "sender", "author")
_CONTENT_FIELDS = ("content", "value", "text", "parts", "message")
_ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool", "function")},
    **dict.fromkeys(("human", "customer", "prompter"), "user"),
    **dict.fromkeys(
        ("gpt", "chatgpt", "ai", "bot", "chatbot", "model", "agent", "bard", "bing"), "assistant"
    ),
    **dict.fromkeys(("observation", "function_response", "tool_response", "ipython"), "tool"),
    **dict.fromkeys(("function_call", "tool_call"), "function_call"),
}
_LANGCHAIN_TYPES = ("human", "ai", "system", "tool")


def is_message(value: Any) -> bool:
    """Whether this is meant as one message, valid or not."""
    return isinstance(value, dict) and any(
        name.lower() in ("role", "from", "speaker", "sender", "type") for name in value
    )


def to_openai(saved: Any) -> list[Any]:
    """The messages that one saved message stands for. One in OpenAI's shape is returned as it is."""
    if not isinstance(saved, dict):
        return [saved]
    message = _with_openai_fields(saved)
    if message.get("role") == "function_call":
        return [_sharegpt_call(message)]
    content = message.get("content")
    if isinstance(content, list) and any(_type_of(block) in ("tool_use", "tool_result") for block in content):
        return _from_blocks(message, content)
    return [{**message, "content": _parts(content)} if _has_foreign_parts(content) else message]


def _with_openai_fields(saved: Message) -> Message:
    if saved.get("role") is None and saved.get("type") in _LANGCHAIN_TYPES:
        return _from_langchain(saved)
    names = {name.lower(): name for name in saved}
    role_field = next((names[name] for name in _ROLE_FIELDS if saved.get(names.get(name, ""))), None)
    if role_field is None or not isinstance(said := saved[role_field], str):
        return saved
    role = _ROLES.get(said.strip().lower(), said)
    content_field = next((names[name] for name in _CONTENT_FIELDS if name in names), "content")
    if "tool_calls" in saved:
        content_field = names.get("content", "content")
    if (role_field, content_field, said) == ("role", "content", role):
        return saved
    if role_field != "role" and role not in _ROLES and "type" in saved:
        return saved
    renamed = {role_field: "role", content_field: "content"}
    return {renamed.get(name, name): value for name, value in saved.items()} | {"role": role}


def _from_langchain(saved: Message) -> Message:
    fields = saved["data"] if isinstance(saved.get("data"), dict) else saved
    message = {"role": _ROLES[saved["type"]], "content": fields.get("content")}
    if isinstance(calls := fields.get("tool_calls"), list) and calls:
        message["tool_calls"] = [_call(call, "args") for call in calls if isinstance(call, dict)]
    if "tool_call_id" in fields:
        message["tool_call_id"] = fields["tool_call_id"]
    return message


def _sharegpt_call(message: Message) -> Message:
    content = message.get("content")
    try:
        call = codec.parse(content) if isinstance(content, str) else content
    except InvalidRequest:
        call = None
    if not isinstance(call, dict):
        return {**message, "role": "assistant"}
    return {"role": "assistant", "content": None, "tool_calls": [_call(call, "arguments")]}


def _from_blocks(message: Message, blocks: list[Any]) -> list[Message]:
    """Anthropic keeps calls and results among a message's content; OpenAI keeps them apart."""
    results = [
        {
            "role": "tool",
            "tool_call_id": block.get("tool_use_id"),
            "content": _parts(block.get("content", "")),
        }
        for block in blocks
        if _type_of(block) == "tool_result"
    ]
    calls = [_call(block, "input") for block in blocks if _type_of(block) == "tool_use"]
    parts = _parts([block for block in blocks if _type_of(block) not in ("tool_use", "tool_result")])
    if calls:
        return [*results, {**message, "content": parts or None, "tool_calls": calls}]
    return [*results, {**message, "content": parts}] if parts else results


def _call(fields: dict[str, Any], arguments_field: str) -> dict[str, Any]:
    arguments = fields.get(arguments_field, {})
    text = arguments if isinstance(arguments, str) else codec.as_text(arguments)
    function = {"name": fields.get("name"), "arguments": text}
    return {"id": fields.get("id") or "", "type": "function", "function": function}


def _has_foreign_parts(content: Any) -> bool:
    if isinstance(content, list):
        return any(_part(block) is not block for block in content)
    return not isinstance(content, str | None)


def _parts(content: Any) -> Any:
    if isinstance(content, list) and all(isinstance(block, str | dict) for block in content):
        return [_part(block) for block in content]
    if _type_of(content) == "text":
        return [content]
    return content if isinstance(content, str | None) else codec.as_text(content)


def _part(block: Any) -> Any:
    if isinstance(block, str):
        return {"type": "text", "text": block}
    if isinstance(block, dict) and set(block) == {"text"}:
        return {"type": "text", **block}
    if _type_of(block) == "image" and isinstance(source := block.get("source"), dict):
        url = source.get("url") or f"data:{source.get('media_type')};base64,{source.get('data')}"
        return {"type": "image_url", "image_url": {"url": url}}
    return block


def _type_of(block: Any) -> Any:
    return block.get("type") if isinstance(block, dict) else None
