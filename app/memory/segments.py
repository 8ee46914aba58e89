"""A run of indexed turns, laid out for searching. It never changes, so requests share it."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from app.history.branch import Place
from app.memory.chunks import SPAN, TERM

Array = NDArray[Any]
_POSITION_BITS = 32


def position_of(depth: Any, message: Any) -> Any:
    """One number that sorts messages along a branch. Takes arrays too."""
    return (depth << _POSITION_BITS) | message


def split_position(position: int) -> tuple[int, int]:
    return divmod(position, 1 << _POSITION_BITS)


class PackedTurn(NamedTuple):
    """`index_id` is 0 while Postgres has no vectors of the current model for the turn."""

    place: Place
    index_id: int
    spans: bytes
    terms: bytes


@dataclass(frozen=True, slots=True)
class Chunks:
    """One entry for each chunk, along the last axis."""

    position: Array
    start: Array
    end: Array
    tokens: Array
    term_count: Array
    role: Array
    index_id: Array
    ordinal: Array
    has_vector: Array
    signs: Array

    def arrays(self) -> list[Array]:
        return [getattr(self, column.name) for column in fields(self)]


@dataclass(frozen=True, slots=True)
class Segment:
    """`terms` is sorted, and `owners` gives the chunk that holds each."""

    last: Place
    turn_count: int
    awaited_turn_id: UUID | None
    chunks: Chunks
    terms: Array
    owners: Array

    def __len__(self) -> int:
        return len(self.chunks.position)

    @property
    def memory(self) -> int:
        return 4096 + sum(array.nbytes for array in (*self.chunks.arrays(), self.terms, self.owners))

    @classmethod
    def of(cls, turns: Sequence[PackedTurn]) -> Self:
        spans = np.frombuffer(b"".join(turn.spans for turn in turns), SPAN)
        counts = np.array([len(turn.spans) // SPAN.itemsize for turn in turns])
        depths = np.repeat(np.array([turn.place.depth for turn in turns], np.int64), counts)
        index_ids = np.repeat([turn.index_id for turn in turns], counts)
        chunks = Chunks(
            position=position_of(depths, spans["message"]),
            index_id=index_ids,
            ordinal=(np.arange(len(spans)) - np.repeat(np.cumsum(counts) - counts, counts)).astype(np.int32),
            has_vector=spans["has_vector"] & (index_ids > 0),
            signs=spans["signs"].T.copy(),
            **{name: spans[name].copy() for name in ("start", "end", "tokens", "term_count", "role")},
        )
        terms = np.frombuffer(b"".join(turn.terms for turn in turns), TERM)
        owners = np.repeat(np.arange(len(spans), dtype=np.int32), spans["term_count"])
        awaited = next((turn.place.id for turn in reversed(turns) if not turn.index_id), None)
        return cls(turns[-1].place, len(turns), awaited, chunks, *_sorted(terms, owners))

    def followed_by(self, later: "Segment") -> "Segment":
        columns = zip(self.chunks.arrays(), later.chunks.arrays(), strict=True)
        return Segment(
            later.last,
            self.turn_count + later.turn_count,
            later.awaited_turn_id or self.awaited_turn_id,
            Chunks(*(np.concatenate(pair, axis=-1) for pair in columns)),
            *_sorted(
                np.concatenate([self.terms, later.terms]),
                np.concatenate([self.owners, later.owners + len(self)]),
            ),
        )

    def holders_of(self, terms: Array) -> list[Array]:
        """For each term, the chunks that hold it."""
        starts, ends = self.terms.searchsorted(terms), self.terms.searchsorted(terms, "right")
        return [self.owners[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]


def _sorted(terms: Array, owners: Array) -> tuple[Array, Array]:
    order = terms.argsort(kind="stable")
    return terms[order], owners[order]
