"""Where a message holds images, and how large they are."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from app.messages.image_size import Size, size_of_data_url
from app.messages.reasoning import is_reasoning_part
from app.messages.shapes import Message

_IMAGE_TYPES = ("image_url", "input_image", "computer_screenshot", "image")
_SIZE_MARK = "#size="


class Image(NamedTuple):
    part: dict[str, Any]
    container: dict[str, Any]
    key: str

    @property
    def low_detail(self) -> bool:
        return self.container.get("detail") == "low"

    @property
    def size(self) -> Size | None:
        """Known for inline images and their placeholders. A URL is never fetched."""
        value = self.container.get(self.key)
        if not isinstance(value, str) or value[:4].lower() == "http":
            return None
        width, _, height = value[-24:].partition(_SIZE_MARK)[2].partition("x")
        if width.isdecimal() and height.isdecimal() and int(width) and int(height):
            return Size(int(width), int(height))
        return size_of_data_url(value)


def images_of(message: Message) -> list[Image]:
    """Every image in the message, inline or not, in order."""
    return [_image(part) for part in parts_of(message) if is_image(part)]


def attachments_of(message: Message) -> list[dict[str, Any]]:
    """The parts that are neither text nor reasoning: images, files, sounds and unknown kinds."""
    return [
        part
        for part in parts_of(message)
        if "text" not in part and "refusal" not in part and not is_reasoning_part(part)
    ]


def inline_image_slots(message: Message) -> list[tuple[dict[str, Any], str]]:
    """The (container, key) places that hold a `data:` URL."""
    return [
        (container, key)
        for _, container, key in images_of(message)
        if isinstance(value := container.get(key), str) and value.startswith("data:")
    ]


def size_suffix(data_url: str) -> str:
    """What a stored image's placeholder ends with, so that its tokens are counted without loading it."""
    size = size_of_data_url(data_url)
    return f"{_SIZE_MARK}{size.width}x{size.height}" if size else ""


def is_image(part: dict[str, Any]) -> bool:
    return part.get("type") in _IMAGE_TYPES


def body_key(message: Message) -> str:
    """The field that holds the message's text or parts."""
    return "output" if message.get("role") is None else "content"


def parts_of(message: Message) -> Iterator[dict[str, Any]]:
    body = message.get(body_key(message))
    if isinstance(body, dict):
        yield body
    elif isinstance(body, list):
        yield from (part for part in body if isinstance(part, dict))


def _image(part: dict[str, Any]) -> Image:
    nested = part.get("image_url")
    return Image(part, nested, "url") if isinstance(nested, dict) else Image(part, part, "image_url")
