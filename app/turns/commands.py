"""The chat command that forgets a session, and the trace that it leaves in a client's history."""

from collections.abc import Sequence

from app.messages.shapes import Message, role_of
from app.messages.text import text_of

FORGOTTEN_REPLY = "Done. I have forgotten this conversation."


def is_forget_command(message: Message) -> bool:
    return role_of(message) == "user" and text_of(message).strip() in ("/forget", "/clear")


def last_forget(messages: Sequence[Message]) -> int | None:
    """The index of the last command that was carried out, if more follows its reply."""
    for index in range(len(messages) - 3, -1, -1):
        if is_forget_command(messages[index]) and text_of(messages[index + 1]) == FORGOTTEN_REPLY:
            return index
    return None
