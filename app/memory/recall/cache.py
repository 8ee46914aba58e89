"""Keeps the recall index of recent threads in memory, and extends it as they grow."""

import asyncio
from collections.abc import Sequence
from functools import partial
from uuid import UUID
from weakref import WeakValueDictionary

import asyncpg

from app.lru import Lru
from app.memory.branch_pages import (
    STILL_THE_BRANCH,
    branch_arguments,
    on_branch_sql,
    page_sql,
    pages,
    turns_in_passing,
)
from app.memory.errors import BranchMoved
from app.memory.outline import Outline
from app.memory.recall.segments import PackedTurn, Segment, chunk
from app.offload import run_sized
from app.storage.branch import Branch, Turn, node_of
from app.storage.history import History

_CACHE_BYTES = 64 * 1024 * 1024
_PAGE = page_sql("id AS index_id, model, spans, terms")
_PAGE_TURNS = 1024
_MOST_SEGMENT_TURNS = 8192
# Turns that the workers have not reached are indexed here, by their words. The next request goes on with it.
_MOST_UNINDEXED_TOKENS = 500_000
_WORK_PER_TOKEN = 32
_STANDING = f"""
    SELECT {STILL_THE_BRANCH},
        (SELECT count(*) FROM conversation_turns t WHERE id = ANY($5) AND {on_branch_sql("t")}),
        EXISTS (SELECT FROM indexed_turns WHERE turn_id = $6 AND model = $7)
"""

_Key = tuple[UUID, int, int]


class SegmentCache:
    """A segment serves any branch that holds its last turn. Hidden turns are left out when it is searched."""

    def __init__(self, history: History, model: str) -> None:
        self._history = history
        self._model = model
        self._segments: Lru[_Key, list[Segment]] = Lru(_CACHE_BYTES, _memory_of)
        self._loading: WeakValueDictionary[_Key, asyncio.Lock] = WeakValueDictionary()

    async def through(self, branch: Branch, outline: Outline, depth: int) -> list[Segment]:
        """They start at the outline's floor, and may go past `depth`."""
        key = branch.thread_id, outline.epoch, outline.floor
        async with self._loading.setdefault(key, asyncio.Lock()):
            segments = await self._standing(branch, self._segments.get(key) or [])
            await self._extend(
                segments, branch, segments[-1].last.depth if segments else outline.floor, depth
            )
            self._segments.put(key, segments)
            return segments

    async def _standing(self, branch: Branch, segments: list[Segment]) -> list[Segment]:
        """Drops those of another branch, and those that the workers have better versions of by now."""
        if not segments:
            return []
        awaiting = [number for number, segment in enumerate(segments) if segment.awaited_turn_id]
        [(stands, on_branch, caught_up)] = await self._history.database.fetch(
            _STANDING,
            *branch_arguments(branch),
            [segment.last.id for segment in segments],
            segments[awaiting[-1]].awaited_turn_id if awaiting else None,
            self._model,
        )
        if not stands:
            raise BranchMoved
        return segments[: min(on_branch, awaiting[0]) if caught_up else on_branch]

    async def _extend(self, segments: list[Segment], branch: Branch, after: int, through: int) -> None:
        unindexed_tokens = 0
        async for rows in pages(self._history.database, branch, _PAGE, after, through, _PAGE_TURNS):
            unindexed = [node_of(row) for row in rows if row["index_id"] is None]
            turns = await turns_in_passing(self._history, unindexed) if unindexed else []
            tokens = sum(node.tokens for node in unindexed)
            size = tokens * _WORK_PER_TOKEN + sum(len(row["terms"] or b"") for row in rows)
            segments.append(await run_sized(size, partial(self._segment_of, rows, turns)))
            while len(segments) > 1 and _belong_together(*segments[-2:]):
                earlier, later = segments[-2:]
                segments[-2:] = [await run_sized(len(earlier.terms), partial(earlier.followed_by, later))]
            unindexed_tokens += tokens
            if unindexed_tokens > _MOST_UNINDEXED_TOKENS:
                return

    def _segment_of(self, rows: Sequence[asyncpg.Record], unindexed: Sequence[Turn]) -> Segment:
        chunked = {turn.node.id: chunk(turn.messages) for turn in unindexed}
        packed = []
        for row in rows:
            spans, terms = row["spans"] or b"", row["terms"] or b""
            if fresh := chunked.get(row["id"]):
                spans, terms = fresh.spans.tobytes(), fresh.terms
            index_id = row["index_id"] if row["model"] == self._model else 0
            packed.append(PackedTurn(node_of(row), index_id, spans, terms))
        return Segment.of(packed)


def _belong_together(earlier: Segment, later: Segment) -> bool:
    """Merging equals keeps them few, at a cost of O(log n) for each turn."""
    return (
        earlier.turn_count < 2 * later.turn_count
        and earlier.turn_count + later.turn_count <= _MOST_SEGMENT_TURNS
        and (earlier.awaited_turn_id is not None or later.awaited_turn_id is None)
    )


def _memory_of(segments: list[Segment]) -> int:
    return 256 + sum(segment.memory for segment in segments)
