"""The chat command that forgets a session, and the trace that it leaves in a client's history."""

from collections.abc import Sequence

from app.messages.shapes import Message, role_of
from app.messages.text import text_of

FORGOTTEN_REPLY = "Done. I have forgotten this conversation."


def is_forget_command(message: Message) -> bool:
    return role_of(message) == "user" and text_of(message).strip() in ("/forget", "/clear")


def split_at_last_forget(messages: Sequence[Message]) -> tuple[list[Message], list[Message]]:
    """What came before the last command that was carried out, and what came after its reply."""
    for index in range(len(messages) - 2, 0, -1):
        if is_forget_command(messages[index - 1]) and text_of(messages[index]) == FORGOTTEN_REPLY:
            return list(messages[: index - 1]), list(messages[index + 1 :])
    return [], list(messages)
