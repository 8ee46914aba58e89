"""Puts more records in order than fit in memory."""

import heapq
import pickle
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import IO, Any, Generic, TypeVar

T = TypeVar("T")

_BATCH_BYTES = 16_000_000
_BYTES_PER_RECORD = 200


class DiskSorter(Generic[T]):
    """A stable merge sort over temporary files. A small input never leaves memory."""

    def __init__(self) -> None:
        self._batch: list[tuple[Any, bytes]] = []
        self._bytes = 0
        self._files: list[IO[bytes]] = []

    def add(self, key: Any, record: T) -> None:
        self._batch.append((key, data := pickle.dumps(record)))
        self._bytes += len(data) + _BYTES_PER_RECORD
        if self._bytes > _BATCH_BYTES:
            self._files.append(file := tempfile.TemporaryFile())  # noqa: SIM115
            for pair in sorted(self._batch, key=_key):
                pickle.dump(pair, file)
            self._batch, self._bytes = [], 0

    def sorted(self) -> Iterator[T]:
        batches = (*map(_pairs_in, self._files), sorted(self._batch, key=_key))
        return (pickle.loads(data) for _, data in heapq.merge(*batches, key=_key))

    def close(self) -> None:
        for file in self._files:
            file.close()


def time_in(value: Any) -> float | None:
    """A number or an ISO date, to sort by. A date such as 01/02 has two readings, and is not read."""
    with suppress(TypeError, ValueError, OverflowError):
        return float(value)
    with suppress(TypeError, ValueError, OverflowError):
        time = datetime.fromisoformat(value)
        return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
    return None


def _key(pair: tuple[Any, bytes]) -> Any:
    return pair[0]


def _pairs_in(file: IO[bytes]) -> Iterator[tuple[Any, bytes]]:
    file.seek(0)
    with suppress(EOFError):
        while True:
            yield pickle.load(file)
