"""What a prompt keeps of its history, and the report on it. Pure."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from uuid import UUID

from app.context.compaction import Compactor, with_newest_images
from app.context.entries import Entry
from app.context.limits import Limits
from app.context.steps import Step, steps_of, tokens_in
from app.context.tail import Tail
from app.context.window import choose_window
from app.history.branch import Branch, Place, Turn
from app.messages.reasoning import without_reasoning
from app.messages.text import text_of


@dataclass(slots=True)
class Plan:
    """Recalled excerpts go between `earlier` and `newest`.

    If something is left out, `summarised` is the last turn that is left out whole, and `opening` the turn in
    which the window starts, at the message `start_index`. With no `opening` it starts in the input.
    """

    earlier: list[Entry]
    newest: list[Entry]
    limits: Limits
    tokens: int
    tokens_before: int
    saw_everything: bool
    leaves_out: bool = False
    summarised: Place | None = None
    opening: Turn | None = None
    start_index: int = 0
    entries: list[Entry] = field(init=False)

    def __post_init__(self) -> None:
        self.entries = self.earlier + self.newest

    @property
    def shortened(self) -> list[tuple[int, int]]:
        """The depth and index of each stored message that lost text."""
        return [
            (entry.place.depth, entry.index or 0) for entry in self.entries if entry.is_cut and entry.place
        ]

    def start_on(self, branch: Branch) -> tuple[int, int]:
        """The depth and index of the window's first message."""
        if not self.leaves_out:
            return 0, 0
        return (self.opening.place.depth, self.start_index) if self.opening else (branch.depth + 1, 0)


def plan_window(
    tail: Tail, input: Sequence[Entry], limits: Limits, checkpoint: float, muted: Collection[UUID]
) -> Plan:
    stored = _without_replies(tail.entries, muted) if muted else tail.entries
    whole = steps_of([*stored, *input])
    if input and not (whole and _holds_input(whole[-1])):
        whole = steps_of([*stored, *map(_as_user_text, input)])
    steps = with_newest_images(whole, limits.policy.max_images)
    window = choose_window(steps, tail.is_complete, limits, checkpoint, len(input))
    if not input and tokens_in(window.steps) > limits.room:
        window.steps.clear()
    split = _newest_start(window.steps, bool(input), limits)
    earlier, newest = (
        [e for step in part for e in step.entries] for part in (window.steps[:split], window.steps[split:])
    )
    plan = Plan(earlier, newest, limits, tokens_in(window.steps), tokens_in(whole), tail.is_complete)
    if window.steps and (window.start or not tail.is_complete):
        _mark_start(plan, steps[window.start].entries[0], tail.turns)
    return plan


def without_unbound_reasoning(entries: Sequence[Entry], after_change: bool) -> list[Entry]:
    """A signature covers all that came before it, so it is void once any of that is changed or hidden."""
    result, depth = [], None
    for entry in entries:
        if entry.place:
            after_change |= entry.place.depth > (depth or 0) + 1
            depth = entry.place.depth
        after_change |= entry.changed or entry.index is None
        result.append(
            entry.rewritten(without_reasoning(entry.message)) if entry.is_signed and after_change else entry
        )
    return result


def _without_replies(entries: Sequence[Entry], turn_ids: Collection[UUID]) -> list[Entry]:
    kept = []
    for entry in entries:
        if not (
            entry.role == "assistant"
            and entry.place
            and entry.place.id in turn_ids
            and text_of(entry.message)
        ):
            kept.append(entry)
        elif entry.call_ids:
            kept.append(entry.rewritten(entry.message | {"content": None}))
    return kept


def _as_user_text(entry: Entry) -> Entry:
    """The newest input always goes in, even if it only answers calls that are hidden by now."""
    if entry.answers is None:
        return entry
    text = f"[The result of a tool call that is not shown]\n{text_of(entry.message)}"
    return entry.rewritten({"role": "user", "content": text})


def _holds_input(step: Step) -> bool:
    return any(entry.place is None and entry.index is not None for entry in step.entries)


def _newest_start(steps: Sequence[Step], has_input: bool, limits: Limits) -> int:
    """The step in which the input begins. With no input, the recent messages take its place at the end."""
    if not has_input:
        return Compactor(steps, False, limits).recent_start(len(steps), limits.policy.keep_recent_messages)
    start = len(steps)
    while start and _holds_input(steps[start - 1]):
        start -= 1
    return min(start, max(0, len(steps) - 1))


def _mark_start(plan: Plan, first: Entry, turns: Sequence[Turn]) -> None:
    plan.leaves_out, plan.start_index = True, first.index or 0
    for turn in reversed(turns):
        if first.place is None or turn.place.depth < first.place.depth:
            plan.summarised = turn.place
            return
        plan.opening = turn
