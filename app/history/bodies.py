"""All the text of a turn. It is stored as bytes: `text` and `jsonb` refuse NUL and reorder keys."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

from app.messages import codec
from app.messages.shapes import Message

T = TypeVar("T")


@dataclass(eq=False, slots=True)
class Body:
    """Shared between requests through a cache, so nobody may change it or its messages.

    Inline images are placeholders here (see `app.history.images`). `details` holds what else the
    caller sent or was told: `metadata`, `usage`, `model`, `echo`, `fail_reason`.
    """

    input: list[Message]
    output: list[Message]
    details: dict[str, Any]
    size: int = 0
    _derived: dict[Hashable, Any] = field(default_factory=dict)

    @property
    def echo_kind(self) -> str | None:
        echo = self.details.get("echo", {})
        return echo.get("kind") if echo.get("is_echo") else None

    def memo(self, key: Hashable, derive: Callable[[Self], T]) -> T:
        """Keeps what is derived from this body, such as token counts, for as long as it is cached."""
        try:
            derived: T = self._derived[key]
        except KeyError:
            derived = self._derived[key] = derive(self)
        return derived

    def knows(self, key: Hashable) -> bool:
        return key in self._derived

    def encode(self) -> bytes:
        data = codec.encode({"input": self.input, "output": self.output, **self.details})
        self.size = len(data)
        return data

    @classmethod
    def decode(cls, data: bytes) -> Self:
        details = codec.decode(data)
        return cls(details.pop("input"), details.pop("output"), details, len(data))
