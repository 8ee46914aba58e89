"""Spares a turn the read of its session, while one process records all of that session's turns.

A forecast is only a guess. The statement that stores the turn checks all that the read would have shown, and
a turn that fails this check is planned again.
"""

from datetime import timedelta
from time import time
from typing import NamedTuple

from app.history.branch import Branch, Place
from app.history.sessions import Session, SessionRef
from app.lru import Lru

_IDS_IN_ALL = 100_000
_IDS_PER_SESSION = 16  # its own size, counted in ignored turns' ids


class _LastWrite(NamedTuple):
    before: Session
    tip: Place
    key_digest: bytes | None
    was_foreseeable: bool


class Forecasts:
    def __init__(self) -> None:
        self._last: Lru[SessionRef, _LastWrite] = Lru(_IDS_IN_ALL, _size_of)

    def take(self, ref: SessionRef, key_digest: bytes | None) -> Session | None:
        """A wrong guess wastes a plan, so it takes two writes in a row, and a retry of the last gets none."""
        last = self._last.get(ref)
        if last is None or not last.was_foreseeable or last.key_digest == key_digest:
            return None
        self._last.pop(ref)
        return _after(last.before, last.tip)

    def note(self, before: Session, tip: Place, key_digest: bytes | None) -> None:
        """After a committed write that did nothing but add `tip` to the active branch."""
        last = self._last.get(before.ref)
        follows_last = last is not None and last.before.version + 1 == before.version
        self._last.put(before.ref, _LastWrite(before, tip, key_digest, before.is_forecast or follows_last))


def _after(before: Session, tip: Place) -> Session:
    branch, local_time = before.branch, time()
    return Session(
        ref=before.ref,
        branch=Branch.active(before.id, before.version + 1, branch.policy, tip, branch.ignored),
        now=before.now + timedelta(seconds=local_time - before.local_time),
        local_time=local_time,
        next_number=max(before.next_number, tip.turn_number + 1),
        is_forecast=True,
    )


def _size_of(last: _LastWrite) -> int:
    return _IDS_PER_SESSION + len(last.before.branch.ignored)
