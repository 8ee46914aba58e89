"""The words of a message."""

import re
from collections.abc import Iterable
from typing import Any

from app.messages.shapes import Message, role_of

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


def text_of(message: Message) -> str:
    """What the message says, or what the tool returned. Calls, images and reasoning are left out."""
    if message.get("role") is None:
        return _text_in(message.get("output")) if role_of(message) == "tool" else ""
    return _text_in(message.get("content")) or _text_in(message.get("refusal"))


def reply_of(messages: Iterable[Message]) -> str:
    """All that the assistant says in these messages."""
    texts = (text_of(message) for message in messages if role_of(message) == "assistant")
    return "\n".join(text for text in texts if text)


def clean(text: str) -> str:
    """A copy that Postgres, tokenizers and terminals accept."""
    return _UNSTORABLE.sub("\ufffd", text)


def _text_in(content: Any) -> str:
    if isinstance(content, str):
        return content
    if not isinstance(content, list):
        return ""
    texts = (part.get("text") or part.get("refusal") for part in content if isinstance(part, dict))
    return "\n".join(text for text in texts if isinstance(text, str))
