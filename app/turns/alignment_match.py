"""Finds where a resent history lies in a tree of stored turns, by their messages' digests.

A client may have trimmed its beginning, so this is a string search (Knuth, Morris and Pratt) down every
branch at once. It takes linear time however often a message repeats.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from enum import IntEnum
from functools import reduce
from typing import NamedTuple
from uuid import UUID

from app.storage.repositories.resent_histories import StoredTurn


class Fit(IntEnum):
    ELSEWHERE = 0
    FOLLOWS_TIP = 1
    ASKS_TIP_AGAIN = 2


class Match(NamedTuple):
    """The history's first `known` messages lead to `parent_id`. The greater match is the better one."""

    fit: Fit
    known: int
    reach: int  # how far it also agrees with the turn after that
    on_path: bool
    turn_number: int
    parent_id: UUID | None


class _Cursor(NamedTuple):
    firm: int  # how many firm messages have matched
    position: int | None  # in the whole history; None where the turn holds what the history lacks


_START = _Cursor(0, 0)
_LOST = _Cursor(0, None)


class Resent:
    """A history, whose newest input starts at `newest`.

    Messages that are `gone` or `blank` are loose: the stored turns may lack them, or hold them because they
    were said again. All others are firm, and only those drive the search.
    """

    def __init__(
        self, digests: Sequence[int], newest: int, blank: Collection[int], gone: Collection[int] = ()
    ) -> None:
        self._length = len(digests)
        self._newest = newest
        self._blank = blank
        self._loose = {*blank, *gone}
        self._loose_at: dict[int, list[int]] = defaultdict(list)
        self._firm_at: list[int] = []
        for index, digest in enumerate(digests):
            (self._loose_at[digest] if digest in self._loose else self._firm_at).append(index)
        self._firm = [digests[index] for index in self._firm_at]
        self._fallbacks = _fallbacks(self._firm)

    def best_match(self, turns: Iterable[StoredTurn], tip_id: UUID | None) -> Match | None:
        """`turns` has parents before their children."""
        return max(self._matches(turns, tip_id), key=lambda match: match[:-1], default=None)

    def _matches(self, turns: Iterable[StoredTurn], tip_id: UUID | None) -> Iterator[Match]:
        ends: dict[UUID | None, _Cursor] = {}
        for turn in turns:
            start = ends.get(turn.parent_id, _START)
            start = _START if start == _LOST else start
            end = ends[turn.id] = reduce(self._step, turn.message_digests, start)
            is_tip, order = turn.id == tip_id, (turn.on_path, turn.turn_number)
            # One common message, such as "yes", says nothing about an older turn.
            least = 1 if is_tip else 2
            if end.position and end.position >= min(least, len(turn.message_digests)):
                fit = Fit.FOLLOWS_TIP if is_tip and end.position >= self._newest else Fit.ELSEWHERE
                yield Match(fit, end.position, end.position, *order, turn.id)
            if start.position is not None and (reach := self._parts_at(start, turn)) >= least:
                fit = Fit.ASKS_TIP_AGAIN if is_tip and reach == self._length else Fit.ELSEWHERE
                yield Match(fit, start.position, reach, *order, turn.parent_id)

    def _parts_at(self, cursor: _Cursor, turn: StoredTurn) -> int:
        """Where the history ends or differs inside the turn. 0 if it holds all of the turn."""
        for digest in turn.message_digests:
            following = self._step(cursor, digest)
            if following.position is None or following.firm != cursor.firm + (digest not in self._loose):
                return cursor.position or 0
            cursor = following
        return 0

    def _step(self, cursor: _Cursor, digest: int) -> _Cursor:
        if digest in self._loose:
            return _Cursor(cursor.firm, self._after_loose(cursor, digest))
        firm = cursor.firm
        while firm >= 0 and (firm == len(self._firm) or self._firm[firm] != digest):
            firm = self._fallbacks[firm]
        return _LOST if firm < 0 else _Cursor(firm + 1, self._firm_at[firm] + 1)

    def _after_loose(self, cursor: _Cursor, digest: int) -> int | None:
        if cursor.position is None:
            return None
        next_firm = self._firm_at[cursor.firm] if cursor.firm < len(self._firm) else self._length
        places = self._loose_at[digest]
        found = bisect_left(places, cursor.position)
        if found < len(places) and places[found] < next_firm:
            return places[found] + 1
        return cursor.position if digest in self._blank and cursor.position < self._length else None


def _fallbacks(pattern: Sequence[int]) -> list[int]:
    """Knuth's form of the table, which keeps even a single step short."""
    table = [-1] * (len(pattern) + 1)
    border = -1
    for length, item in enumerate(pattern, 1):
        while border >= 0 and pattern[border] != item:
            border = table[border]
        border += 1
        table[length] = (
            table[border] if length < len(pattern) and pattern[length] == pattern[border] else border
        )
    return table
