"""Notices a stream that has begun to go round in circles, so that it can be cut before its token limit."""

from collections import defaultdict
from collections.abc import Awaitable, Callable

from app.gateway.protocols.base import Holds, Piece
from app.messages.model import Message

_CHECK_EVERY_CHARS = 200
_TAIL_CHARS = 100
_SEARCHED_CHARS = 16_000
_ROUNDS = 4

IsCircling = Callable[[list[Message]], Awaitable[bool]]


class RunawayWatch:
    """It only says when to ask the detector, which knows whether a chorus or a fixture was asked for."""

    def __init__(self) -> None:
        self._latest: defaultdict[Holds, str] = defaultdict(str)
        self._length = 0
        self._next_check = _CHECK_EVERY_CHARS

    def suspects(self, piece: Piece) -> bool:
        self._latest[piece.holds] += piece.text
        self._length += len(piece.text)
        if self._length < self._next_check:
            return False
        text = self._latest[piece.holds] = self._latest[piece.holds][-_SEARCHED_CHARS:]
        is_suspect = text.count(text[-_TAIL_CHARS:]) >= _ROUNDS
        # A long reply that repeats itself rightly is judged ever less often, so the work stays linear.
        self._next_check = self._length + max(_CHECK_EVERY_CHARS, self._length // 4 if is_suspect else 0)
        return is_suspect
