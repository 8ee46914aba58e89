"""One turn as the detectors see it."""

from dataclasses import dataclass
from functools import cached_property

from app.echo.normalize import digest
from app.messages.shapes import Message
from app.messages.text import reply_of


@dataclass(eq=False)
class Exchange:
    """Works out what it says on first use and keeps that, so its messages must not change."""

    id: str
    number: int
    input: list[Message]
    output: list[Message]

    @cached_property
    def reply_hash(self) -> bytes | None:
        return digest(reply_of(self.output))
