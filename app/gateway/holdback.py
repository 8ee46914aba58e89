"""Tells whether a reply that is still arriving could turn out to be an earlier one, word for word."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from app.context.request import Context
from app.echo.detector import NEAR_WINDOW_REPLIES
from app.echo.normalize import normalize
from app.history.branch import Branch, Turn
from app.messages.shapes import Message
from app.messages.text import reply_of
from app.services import Services

_OLDER_TURNS = 100
_COMPARED_CHARS = 8000  # a reply that has tracked another this far is held to its end
_WORD_BY_WORD_CHARS = 1000  # beyond this, only as often as keeps the work linear


class HoldBack:
    def __init__(self, window: Sequence[Turn], older: Iterable[Message]) -> None:
        """The window's replies are compared normalised, and older ones, which may be many, as they are."""
        self._window = window
        self._same_so_far = [_opening(turn.body.output) for turn in window]
        self._same_so_far += (_opening([message]) for message in older)
        self._text = ""
        self._compared_length = 0

    def still_tracks(self, piece: str) -> bool:
        """Takes the reply's next piece of text."""
        if len(self._text) >= _COMPARED_CHARS:
            return True
        start = len(self._text)
        piece = (piece if start else piece.lstrip())[: _COMPARED_CHARS - start]
        self._text += piece
        self._same_so_far = [
            reply
            for reply in self._same_so_far
            if reply and (reply.startswith(piece, start) or _only_spacing_follows(reply, self._text))
        ]
        if self._same_so_far or not self._text:
            return True
        if start > _WORD_BY_WORD_CHARS and start < self._compared_length * 1.05:
            return True
        self._compared_length = start
        return self._tracks_normalised()

    def _tracks_normalised(self) -> bool:
        normal = normalize(self._text)
        settled, _, last = normal.rpartition(" ")
        # A digit or a sign at the end may yet become a list marker, a link or a rule.
        start = normal if last.isalpha() else settled
        return any(reply and reply.startswith(start) for reply in map(_normal_opening, self._window))


async def hold_back_for(services: Services, branch: Branch, context: Context, at: datetime) -> HoldBack:
    window = await services.echoes.window(branch, at)
    older = list(context.messages)
    if len(window) >= NEAR_WINDOW_REPLIES and context.report.tokens_before > context.tokens:
        # An exact echo may repeat a reply that is in neither the window nor the prompt.
        since = at - timedelta(seconds=branch.policy.echo_window_seconds)
        places = await services.history.places(
            branch, limit=_OLDER_TURNS, newest_first=True, through_depth=branch.depth - NEAR_WINDOW_REPLIES
        )
        turns = await services.history.turns([place for place in places if place.created_at > since])
        older += (message for turn in turns for message in turn.body.output)
    return HoldBack(window, older)


def _normal_opening(turn: Turn) -> str:
    return turn.body.memo(HoldBack, lambda body: normalize(_opening(body.output)))


def _opening(messages: list[Message]) -> str:
    return reply_of(messages)[: 2 * _COMPARED_CHARS].lstrip()


def _only_spacing_follows(reply: str, text: str) -> bool:
    return len(text) > len(reply) and text.rstrip() == reply
