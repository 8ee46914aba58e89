"""Temporary: the functions on dicts that `Message` replaces. Each takes a dict or a `Message`.

They read Anthropic's blocks as unknown ones, as their callers expect. This file goes with its last caller.
So do calls.py, cuts.py, edits.py, image_size.py, models.py, reasoning.py, replies.py and shapes.py, and the
sections marked "Temporary" in model.py, parts.py, images.py and text.py.
"""

from collections.abc import Callable, Iterable
from typing import Any

from app.messages import dialects
from app.messages.dialects.base import blocks_in, is_image
from app.messages.model import Message, parse_messages
from app.messages.parts import Attachment, Image, Json, Role, ToolCall


def typed(message: Any) -> Message:
    """For converted code that may still be handed a dict."""
    return message if type(message) is Message else Message(message)


def _read(message: Any) -> Message:
    read = typed(message)
    is_anthropic = read._dialect is dialects._ANTHROPIC
    return Message(read.raw, dialects.CHAT) if is_anthropic else read


def _edit(message: Any, edit: Callable[[Message], Message]) -> Any:
    edited = edit(read := _read(message))
    if edited is read:
        return message
    return edited if isinstance(message, Message) else edited.raw


def role_of(message: Any) -> Role:
    return _read(message).role


def text_of(message: Any) -> str:
    return _read(message).text


def reply_of(messages: Iterable[Any]) -> str:
    return "\n".join(filter(None, (text_of(m) for m in messages if role_of(m) == "assistant")))


def calls_of(message: Any) -> list[ToolCall]:
    return _read(message).calls


def answered_call_id(message: Any) -> str | None:
    read = _read(message)
    return (read.results[0].call_id or "") if read.role == "tool" else None


def images_of(message: Any) -> list[Image]:
    return _read(message).images


def attachments_of(message: Any) -> list[Attachment]:
    return _read(message).attachments


def parts_of(message: Any) -> list[Json]:
    return blocks_in(message.get("output" if message.get("role") is None else "content"))


def inline_image_slots(message: Any) -> list[tuple[Json, str]]:
    """Its callers write to these places in a deep copy, so nothing may be read and cached here."""
    places = (
        (block["image_url"], "url") if isinstance(block.get("image_url"), dict) else (block, "image_url")
        for block in filter(is_image, parts_of(message))
    )
    return [
        (holder, key)
        for holder, key in places
        if isinstance(url := holder.get(key), str) and url.startswith("data:")
    ]


def is_reasoning_item(message: Any) -> bool:
    return _read(message).is_reasoning_item


def has_signed_reasoning(message: Any) -> bool:
    return _read(message).is_signed


def is_empty_reply(message: Any) -> bool:
    return _read(message).is_empty_reply


def takes_text(message: Any) -> bool:
    return _read(message).takes_text


def fault_of(message: Any) -> str | None:
    return None if isinstance(message, Message) else dialects.fault_of(message)


def as_messages(value: Any, role_of_text: Role) -> list[Any]:
    return parse_messages(value, role_of_text)


def with_note(message: Any, note: str, *, before: bool = False) -> Any:
    noted = typed(message).with_note(note, before=before)
    return noted if isinstance(message, Message) else noted.raw


def without_images(message: Any, count: int) -> Any:
    return _edit(message, lambda read: read.without_images(count))


def as_one_line(message: Any, keep_chars: int) -> Any:
    return _edit(message, lambda read: read.with_results_on_one_line(keep_chars))


def with_short_arguments(message: Any, keep_chars: int) -> Any:
    return _edit(message, lambda read: read.with_short_arguments(keep_chars))


def shortened(message: Any, keep_chars: int, **keep: bool) -> Any:
    return _edit(message, lambda read: read.shortened(keep_chars, **keep))


def without_text(message: Any) -> Any:
    return _edit(message, Message.without_text)


def without_reasoning(message: Any) -> Any:
    return _edit(message, Message.without_reasoning)


def as_resent(message: Any) -> Any:
    return _edit(message, Message.as_resent)


def as_user_message(message: Any, heading: str) -> Any:
    return _edit(message, lambda read: read.as_user_message(heading))
