"""Chooses the window so that it changes seldom, and the provider's prompt cache keeps working.

It is as if the history were compacted now and then, and only appended to in between. Nothing records those
compactions. One is due at each checkpoint, a fixed number of tokens along the branch, and another whenever
the window overflows. So any process can replay them from the last checkpoint, and gets the same window.
"""

from bisect import bisect_right
from collections.abc import Sequence

from app.context.compaction import KEPT_SHARE, Compactor, Window
from app.context.limits import Limits
from app.context.steps import Step, messages_in, tokens_in

_FIRST_CHECKPOINT_IN_BUDGETS = 2
_STRIDE_SHARE = 0.98 - KEPT_SHARE


def last_checkpoint(position: float, limits: Limits, margin: float) -> float:
    """0 before the first."""
    first = _FIRST_CHECKPOINT_IN_BUDGETS * max(0, limits.room)
    stride = max(1, int(limits.window * _STRIDE_SHARE / margin))
    return 0 if position < first else position - (position - first) % stride


def choose_window(
    steps: Sequence[Step], is_complete: bool, limits: Limits, checkpoint: float, input_messages: int
) -> Window:
    if not steps or (
        is_complete and _holds(Window(0, [], True), tokens_in(steps), messages_in(steps), limits)
    ):
        return Window(0, list(steps), is_complete)
    compactor = Compactor(steps, is_complete, limits)
    keep = limits.policy.keep_recent_messages
    window = _replayed(steps, compactor, limits, checkpoint)
    # The whole input is as recent as its last message, if it fits.
    for recent in sorted({keep, max(keep, input_messages)}, reverse=True):
        wanted = list(steps[compactor.recent_start(len(steps), recent) :])
        if window and window.steps[-len(wanted) :] == wanted:
            return window
        if compacted := compactor.keeping_recent(len(steps), recent):
            return compacted
    return compactor.cutting(keep)


def _replayed(
    steps: Sequence[Step], compactor: Compactor, limits: Limits, checkpoint: float
) -> Window | None:
    keep = limits.policy.keep_recent_messages
    at = (
        max(0, bisect_right(steps, checkpoint, key=lambda step: step.entries[0].position) - 1)
        if checkpoint
        else 0
    )
    first = steps[at].entries[0]
    window = compactor.keeping_recent(
        at, keep, int(max(0, checkpoint - first.position) * first.family.margin)
    )
    tokens, messages = _size_of(window)
    for index in range(at, len(steps)):
        step = steps[index]
        tokens, messages = tokens + step.tokens, messages + len(step.entries)
        if window and _holds(window, tokens, messages, limits):
            window.steps.append(step)
        else:
            window = compactor.keeping_recent(index + 1, keep)
            tokens, messages = _size_of(window)
    return window


def _holds(window: Window, tokens: int, messages: int, limits: Limits) -> bool:
    if window.is_all:
        return tokens <= limits.room and messages <= limits.all_messages
    return tokens <= limits.window and messages <= limits.window_messages


def _size_of(window: Window | None) -> tuple[int, int]:
    return (tokens_in(window.steps), messages_in(window.steps)) if window else (0, 0)
