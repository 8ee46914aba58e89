"""What makes a resent message the same message, although clients add and drop fields."""

from app.messages import codec
from app.messages.calls import answered_call_id, calls_of
from app.messages.shapes import Message, role_of
from app.messages.text import text_of


def identity_of(message: Message) -> bytes:
    """Digests of this are stored, so a change here needs a migration."""
    return codec.canonical(
        [role_of(message), text_of(message).strip(), calls_of(message), answered_call_id(message)]
    )
