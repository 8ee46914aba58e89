"""Messages as other tools save them, rewritten in OpenAI's shape."""

from typing import Any

from app.errors import InvalidRequest
from app.messages import codec
from app.messages.parts import Json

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
_TOOL_BLOCKS = ("tool_use", "tool_result")


def is_message(value: Any) -> bool:
    """Whether this is meant as one message, valid or not."""
    return isinstance(value, dict) and any(
        name.lower() in ("role", "from", "speaker", "sender", "type") for name in value
    )


def to_openai(saved: Any) -> list[Any]:
    """The messages that one saved message stands for. One in OpenAI's shape is returned as it is."""
    if not isinstance(saved, dict):
        return [saved]
    messages = [saved]
    for convert in FORMATS:
        messages = [converted for message in messages for converted in convert(message) or [message]]
    return messages


def _from_other_field_names(saved: Json) -> list[Json] | None:
    names = {name.lower(): name for name in saved}
    role_field = next((names[name] for name in _ROLE_FIELDS if saved.get(names.get(name, ""))), None)
    if role_field is None or not isinstance(said := saved[role_field], str):
        return None
    role = _ROLES.get(said.strip().lower(), said)
    content_field = next((names[name] for name in _CONTENT_FIELDS if name in names), "content")
    if "tool_calls" in saved:
        content_field = names.get("content", "content")
    if (role_field, content_field, said) == ("role", "content", role):
        return None
    if role_field != "role" and role not in _ROLES and "type" in saved:
        return None
    renamed = {role_field: "role", content_field: "content"}
    return [{renamed.get(name, name): value for name, value in saved.items()} | {"role": role}]


def _from_langchain(saved: Json) -> list[Json] | None:
    if saved.get("role") is not None or saved.get("type") not in _LANGCHAIN_TYPES:
        return None
    fields = saved["data"] if isinstance(saved.get("data"), dict) else saved
    message = {"role": _ROLES[saved["type"]], "content": fields.get("content")}
    if isinstance(calls := fields.get("tool_calls"), list) and calls:
        message["tool_calls"] = [_call(call, "args") for call in calls if isinstance(call, dict)]
    if "tool_call_id" in fields:
        message["tool_call_id"] = fields["tool_call_id"]
    return [message]


def _from_sharegpt_call(message: Json) -> list[Json] | None:
    if message.get("role") != "function_call":
        return None
    content = message.get("content")
    try:
        call = codec.parse(content) if isinstance(content, str) else content
    except InvalidRequest:
        call = None
    if not isinstance(call, dict):
        return [{**message, "role": "assistant"}]
    return [{"role": "assistant", "content": None, "tool_calls": [_call(call, "arguments")]}]


def _from_anthropic(message: Json) -> list[Json] | None:
    """Anthropic keeps calls and results among a message's content; OpenAI keeps them apart."""
    blocks = message.get("content")
    if not isinstance(blocks, list) or not any(_type_of(block) in _TOOL_BLOCKS for block in blocks):
        return None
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
    parts = _parts([block for block in blocks if _type_of(block) not in _TOOL_BLOCKS])
    if calls:
        return [*results, {**message, "content": parts or None, "tool_calls": calls}]
    return [*results, {**message, "content": parts}] if parts else results


def _from_other_parts(message: Json) -> list[Json] | None:
    content = message.get("content")
    if isinstance(content, list) and all(_part(block) is block for block in content):
        return None
    return None if isinstance(content, str | None) else [{**message, "content": _parts(content)}]


FORMATS = (_from_langchain, _from_other_field_names, _from_sharegpt_call, _from_anthropic, _from_other_parts)
"""Each rewrites a message, or returns None if it is not its own. Each sees what those before it made."""


def _call(fields: Json, arguments_field: str) -> Json:
    arguments = fields.get(arguments_field, {})
    text = arguments if isinstance(arguments, str) else codec.as_text(arguments)
    function = {"name": fields.get("name"), "arguments": text}
    return {"id": fields.get("id") or "", "type": "function", "function": function}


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
