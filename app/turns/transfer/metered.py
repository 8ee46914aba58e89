"""A JSON value is parsed whole, in memory and without a pause, so one value's size is bounded."""

from collections.abc import Iterable, Iterator
from typing import IO, TypeVar

from app.errors import PayloadTooLarge

T = TypeVar("T")


class MeteredFile:
    """Reads from the file's start, and refuses to read more than `most_bytes` for one item."""

    def __init__(self, file: IO[bytes], most_bytes: int) -> None:
        file.seek(0)
        self._file = file
        self._most_bytes = most_bytes
        self._pending = 0

    def read(self, size: int, /) -> bytes:
        if self._pending > self._most_bytes:
            raise PayloadTooLarge(
                f"Nothing was imported: one JSON value in the file is over {self._most_bytes:,} bytes. "
                "Save it as JSON Lines, with one message a line, or raise ANTIECHO_MAX_BODY_BYTES."
            )
        data = self._file.read(size)
        self._pending += len(data)
        return data

    def items(self, parsed: Iterable[T]) -> Iterator[T]:
        for item in parsed:
            self._pending = 0
            yield item
