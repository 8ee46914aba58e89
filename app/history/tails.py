"""Remembers the newest visible turns of active branches, for their threads' next requests.

A tail serves only the version of the branch at which it was read. Any other process's write to that thread,
or to the whole session, raises that version, and so voids it.
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from uuid import UUID

from app.history.branch import Branch, Place
from app.lru import Lru

_LONGEST_TAIL = 4096
_PLACES_IN_ALL = 40_000

_depth_of = attrgetter("depth")


@dataclass(frozen=True, slots=True)
class _Tail:
    version: int
    tip: Place | None
    ignored: frozenset[UUID]
    places: list[Place]  # oldest first: every visible turn below `after_depth`
    after_depth: int


class Tails:
    def __init__(self) -> None:
        self._tails: Lru[UUID, _Tail] = Lru(_PLACES_IN_ALL, lambda tail: 1 + len(tail.places))

    def newest(self, branch: Branch, limit: int, after_depth: int, through_depth: int) -> list[Place] | None:
        """Newest first, or None if the tail does not reach that far."""
        tail = self._tail_of(branch)
        if tail is None:
            return None
        start = bisect_right(tail.places, after_depth, key=_depth_of)
        end = bisect_right(tail.places, through_depth, key=_depth_of)
        if end - start < limit and tail.after_depth > after_depth:
            return None
        return tail.places[max(start, end - limit) : end][::-1]

    def known(self, branch: Branch) -> tuple[Sequence[Place], int]:
        """Every visible turn deeper than the returned depth, oldest first."""
        tail = self._tail_of(branch)
        return (tail.places, tail.after_depth) if tail else ((), branch.depth)

    def note(
        self, branch: Branch, newest_first: Sequence[Place], after_depth: int, through_depth: int
    ) -> None:
        """Takes all the visible turns in a range of depths, if they join up with what is known."""
        tail = self._tail_of(branch)
        known_after = tail.after_depth if tail else branch.depth
        if branch.is_active and after_depth < known_after <= through_depth:
            older = [place for place in reversed(newest_first) if place.depth <= known_after]
            self._keep(branch, branch.version, branch.tip, older + (tail.places if tail else []), after_depth)

    def advance(self, branch: Branch, version: int, appended: Sequence[Place]) -> None:
        """After a committed write that did no more to the branch than append these turns."""
        if tail := self._tail_of(branch):
            tip = appended[-1] if appended else branch.tip
            self._keep(branch, version, tip, [*tail.places, *appended], tail.after_depth)

    def _tail_of(self, branch: Branch) -> _Tail | None:
        tail = self._tails.get(branch.thread_id) if branch.is_active else None
        if tail and (tail.version, tail.tip, tail.ignored) == (branch.version, branch.tip, branch.ignored):
            return tail
        return None

    def _keep(
        self, branch: Branch, version: int, tip: Place | None, places: list[Place], after_depth: int
    ) -> None:
        if len(places) > _LONGEST_TAIL:
            after_depth, places = places[-_LONGEST_TAIL - 1].depth, places[-_LONGEST_TAIL:]
        self._tails.put(branch.thread_id, _Tail(version, tip, branch.ignored, places, after_depth))
