"""Inline images are stored once per session, and a placeholder takes their place in the body."""

from collections.abc import Mapping, Sequence
from hashlib import sha256

from app.messages.images import size_suffix
from app.messages.model import Message
from app.storage.database import Executor

# A placeholder is itself an inline image, so one that a caller sends is stored apart like any other.
_PLACEHOLDER = "data:image/x-antiecho;sha256,"


def take_images(messages: Sequence[Message]) -> tuple[list[Message], dict[bytes, bytes]]:
    """The messages with placeholders, and the images by their SHA-256."""
    images: dict[bytes, bytes] = {}

    def take(url: str) -> str:
        data = url.encode("utf-8", "surrogatepass")
        digest = sha256(data).digest()
        images[digest] = data
        return _PLACEHOLDER + digest.hex() + size_suffix(url)

    return [message.with_inline_images(take) for message in messages], images


def image_hashes_in(stored: Sequence[Message]) -> list[bytes]:
    urls = (image.url or "" for message in stored for image in message.images)
    return list(dict.fromkeys(filter(None, map(_digest_in, urls))))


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
    return [message.with_inline_images(lambda url: urls.get(_digest_in(url), url)) for message in stored]


def _digest_in(url: str) -> bytes | None:
    if not url.startswith(_PLACEHOLDER):
        return None
    try:
        return bytes.fromhex(url.removeprefix(_PLACEHOLDER)[:64])
    except ValueError:
        return None
