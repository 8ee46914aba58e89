"""What every detector is given, and what it answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from app.echo.exchange import Exchange
from app.echo.excuses import Excuses
from app.echo.loops.run import Step
from app.echo.near.likeness import Vectors
from app.echo.reply import Reply
from app.policy import EchoKind, Policy

Replies = Sequence[tuple[Exchange, Reply]]
"""Newest first."""


class Repeat(NamedTuple):
    """What a detector found. Verdicts outlive erased turns, so no text here may quote a message."""

    kind: EchoKind
    fact: str  # for a person: one sentence, without its full stop
    advice: str  # for the model, before it tries again
    matches: Sequence[tuple[Exchange, float]] = ()  # the repeated turns and their scores, best first
    excuse: str | None = None  # a key of `EXCUSES`. With one, the repeat is reported but is no echo


class NeedsVectors(NamedTuple):
    """The answer of a detector that can finish only once `texts` are embedded."""

    texts: list[str]
    finish: Callable[[Vectors | None], Repeat | None]


@dataclass
class Window:
    """The turn to judge, and those that it may repeat."""

    turn: Exchange
    earlier: list[Exchange]  # oldest first
    replies: Replies  # the earlier turns that have text
    latest_replies: Replies  # few enough for a costly comparison
    steps: list[Step]  # the recent tool calls with their results, if this turn or the last has a call
    policy: Policy
    excuses: Excuses
    is_excused: bool = False  # whether a detector before this one found a repeat that is in order


Detector = Callable[[Window], Repeat | NeedsVectors | None]
