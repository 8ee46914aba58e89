"""What a message is made of, in any dialect."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from app.messages.images import Size, size_of

Json = dict[str, Any]
Role = Literal["system", "user", "assistant", "tool"]


@dataclass(frozen=True, slots=True)
class Text:
    text: str
    is_refusal: bool = False


@dataclass(frozen=True, slots=True)
class Image:
    """An inline image has a `data:` URL, whatever its form on the wire. One given by a file id has none."""

    raw: Json
    url: str | None
    low_detail: bool = False

    @property
    def is_inline(self) -> bool:
        return self.url is not None and self.url.startswith("data:")

    @property
    def size(self) -> Size | None:
        return size_of(self.url) if self.url else None


@dataclass(frozen=True, slots=True)
class File:
    """A document or a sound, whose cost can only be guessed."""

    raw: Json


@dataclass(frozen=True, slots=True)
class Opaque:
    """What Antiecho does not read, such as a search that the provider ran. It may be a whole message."""

    raw: Json
    is_message: bool = False


@dataclass(frozen=True, slots=True)
class Reasoning:
    """All the reasoning of one message. `sealed_chars` is the length of what is encrypted."""

    text: str
    sealed_chars: int
    is_signed: bool


class ToolCall(NamedTuple):
    """A call that the caller must answer with a result."""

    id: str
    name: str
    arguments: str


@dataclass(frozen=True, slots=True)
class ToolResult:
    """`call_id` is None for what answers no call, such as an approval. `body` is its raw content."""

    call_id: str | None
    text: str
    parts: tuple["Part", ...]
    body: Any
    is_error: bool = False

    @property
    def is_text_only(self) -> bool:
        return not isinstance(self.body, dict) and all(isinstance(part, Text) for part in self.parts)


Attachment = Image | File | Opaque
Part = Text | Image | File | Opaque | Reasoning | ToolCall | ToolResult
