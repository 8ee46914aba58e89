"""Advice to the model, added to a prompt without changing the order of its roles."""

from app.messages.edits import takes_text, with_note
from app.messages.shapes import Message, role_of


def with_advice(messages: list[Message], advice: str) -> list[Message]:
    """Joins the last user message or tool result, since strict providers refuse an extra user message.

    It stands alone only if nothing can hold it, as after the screenshot that answers a computer call.
    """
    note = f"[Note to the assistant: {advice}]"
    given = (n for n in reversed(range(len(messages))) if role_of(messages[n]) in ("user", "tool"))
    last = next(given, None)
    if last is None or not takes_text(messages[last]):
        return [*messages, {"role": "user", "content": note}]
    return [*messages[:last], with_note(messages[last], note), *messages[last + 1 :]]
