"""Inline images are stored once per session, and a placeholder takes their place in the body."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from hashlib import sha256

from app.messages.images import inline_image_slots, size_suffix
from app.messages.shapes import Message
from app.storage.database import Executor

# A placeholder is itself an inline image, so one that a caller sends is stored apart like any other.
_PLACEHOLDER = "data:image/x-antiecho;sha256,"


def take_images(messages: Sequence[Message]) -> tuple[list[Message], dict[bytes, bytes]]:
    """The messages with placeholders, and the images by their SHA-256."""
    images: dict[bytes, bytes] = {}
    if not any(map(inline_image_slots, messages)):
        return list(messages), images
    copies = _copy_those_with_images(messages)
    for message in copies:
        for container, key in inline_image_slots(message):
            data = container[key].encode("utf-8", "surrogatepass")
            digest = sha256(data).digest()
            images[digest] = data
            container[key] = _PLACEHOLDER + digest.hex() + size_suffix(container[key])
    return copies, images


def image_hashes_in(stored: Sequence[Message]) -> list[bytes]:
    slots = (container[key] for message in stored for container, key in inline_image_slots(message))
    return list(dict.fromkeys(digest for slot in slots if (digest := _digest_in(slot))))


async def save_images(executor: Executor, conversation_id: int, images: Mapping[bytes, bytes]) -> None:
    if images:
        await executor.execute(
            "INSERT INTO images SELECT $1, * FROM unnest($2::bytea[], $3::bytea[]) ON CONFLICT DO NOTHING",
            conversation_id,
            list(images),
            list(images.values()),
        )


async def with_images(executor: Executor, conversation_id: int, stored: Sequence[Message]) -> list[Message]:
    """Stored messages as they were sent. Reads the database only if one holds a placeholder."""
    hashes = image_hashes_in(stored)
    if not hashes:
        return list(stored)
    rows = await executor.fetch(
        "SELECT sha256, data FROM images WHERE conversation_id = $1 AND sha256 = ANY($2)",
        conversation_id,
        hashes,
    )
    urls = {row["sha256"]: row["data"].decode("utf-8", "surrogatepass") for row in rows}
    copies = _copy_those_with_images(stored)
    for message in copies:
        for container, key in inline_image_slots(message):
            container[key] = urls.get(_digest_in(container[key]), container[key])
    return copies


def _copy_those_with_images(messages: Sequence[Message]) -> list[Message]:
    return [deepcopy(message) if inline_image_slots(message) else message for message in messages]


def _digest_in(slot: str) -> bytes | None:
    if not slot.startswith(_PLACEHOLDER):
        return None
    try:
        return bytes.fromhex(slot.removeprefix(_PLACEHOLDER)[:64])
    except ValueError:
        return None
