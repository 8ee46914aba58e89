"""Everything that a turn's row derives from its messages."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from hashlib import sha256
from typing import Self

from app.echo.exchange import Exchange
from app.messages import codec
from app.messages.identity import identity_of
from app.messages.model import Message
from app.messages.tokens import count_messages
from app.storage.branch import Body
from app.storage.digests import Digests
from app.storage.repositories.images import take_images
from app.storage.rows import TurnRow


@dataclass(frozen=True, slots=True)
class PreparedMessages:
    """A turn's input or its output, ready to store."""

    messages: list[Message]
    images: dict[bytes, bytes]
    size: int
    tokens: int
    text_hash: bytes
    message_digests: list[int]

    @classmethod
    def of(cls, messages: list[Message], digests: Digests) -> Self:
        stored, images = take_images(messages)
        return cls(
            messages=stored,
            images=images,
            size=codec.size_of(stored),
            tokens=count_messages(stored),
            text_hash=_text_hash(messages),
            message_digests=digests_of(messages, digests),
        )

    def add_to(self, row: TurnRow) -> None:
        row.tokens += self.tokens
        row.has_user_message |= any(message.role == "user" for message in self.messages)
        row.message_digests = row.message_digests + self.message_digests
        row.image_hashes = list(dict.fromkeys([*row.image_hashes, *self.images]))


def digests_of(messages: Sequence[Message], keyed: Digests) -> list[int]:
    digest = _digester(keyed)
    return [message.memo(digest) for message in messages]


@lru_cache(maxsize=8)
def _digester(keyed: Digests) -> Callable[[Message], int]:
    """One function for each key, since a message remembers its results by function."""
    return lambda message: keyed.as_bigint(identity_of(message))


def _text_hash(messages: list[Message]) -> bytes:
    """SHA-256 of the texts and calls, one a line. For a plain string, that is the string's own hash."""
    lines: list[str] = []
    for message in messages:
        lines += filter(None, [message.text])
        lines += (f"{call.name}({call.arguments})" for call in message.calls)
    return sha256("\n".join(lines).encode("utf-8", "surrogatepass")).digest()


def fill_row(row: TurnRow, sent: Body, digests: Digests) -> tuple[bytes, dict[bytes, bytes]]:
    """Sets all that the row derives from the messages as sent. Returns the stored body and the images."""
    given, output = PreparedMessages.of(sent.input, digests), PreparedMessages.of(sent.output, digests)
    row.tokens, row.message_digests, row.image_hashes, row.has_user_message = 0, [], [], False
    given.add_to(row)
    output.add_to(row)
    row.user_input_hash, row.has_drafts = given.text_hash, bool(sent.drafts)
    if row.status == "COMPLETED":
        row.agent_response_hash = output.text_hash
        row.reply_hash = Exchange("", 0, given.messages, output.messages).reply_hash
    return Body(given.messages, output.messages, sent.details).encode(), given.images | output.images
