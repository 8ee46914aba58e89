"""Finds an agent that goes through the same tool calls again, to the same results."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from app.echo.exchange import Exchange
from app.echo.loops.run import Step
from app.echo.user_intent import counts_in
from app.echo.window import Repeat, Window
from app.messages.text import clean

MAX_CYCLE_STEPS = 5
ROUNDS_ALLOWED = 2
_MAX_CYCLE_CALLS = 50  # a step may make several calls at once
_MAX_JUDGED_CALLS = 100
_MAX_COUNTED_ROUNDS = 20
_WAITS_ALLOWED = 20
_MAX_VARYING_COPIES = 20
_MAX_ORDERED_CALLS = 100  # a larger number is an id or an amount
_RECENT_CALLS = 30
_MAX_TOOL_NAME = 64


class Loop(NamedTuple):
    cycle: list[Step]  # the latest whole round
    rounds: int
    polling: bool  # still within its allowance


def detect_tool_loop(window: Window) -> Repeat | None:
    if not (loop := _find_loop(window.steps, window.turn, window.policy.polling_tools)):
        return None
    tools = named(loop.cycle)
    times = "twice" if loop.rounds == 2 else f"{loop.rounds} times"
    what = f"The call to {tools}" if len(loop.cycle) == 1 else f"A cycle of {len(loop.cycle)} calls ({tools})"
    turns = {step.turn.id: step.turn for step in loop.cycle if step.turn.id and step.turn is not window.turn}
    return Repeat(
        "tool_loop",
        f"{what} has run {times} with the same arguments and results, and starts again",
        f"You have called {tools} {times} with the same arguments, and the results did not change. "
        "Do not make the same call again. Use the results you have, change the arguments, try another tool, "
        "or tell the user what is blocking you.",
        [(turn, 1.0) for turn in turns.values()],
        "polling" if loop.polling else "asked_to_repeat" if _was_ordered(loop) else None,
    )


def detect_copied_calls(window: Window) -> Repeat | None:
    together: defaultdict[tuple[int, bytes], list[Step]] = defaultdict(list)
    for step in window.steps:
        if step.turn is window.turn:
            together[step.batch, step.call.signature].append(step)
    copies = max(together.values(), key=len, default=[])
    if len(copies) <= ROUNDS_ALLOWED or (copies[0].call.varies and len(copies) <= _MAX_VARYING_COPIES):
        return None
    if any(step.results and not step.repeats(copies[0]) for step in copies):
        return None
    is_ordered = len(copies) <= max(counts_ordered(copies[0]), default=0)
    return Repeat(
        "tool_loop",
        f"One reply makes the same call to {named(copies)} {len(copies)} times",
        f"Your reply made the same call to {named(copies)} {len(copies)} times. Make each call once.",
        excuse="asked_to_repeat" if is_ordered else None,
    )


def named(steps: list[Step]) -> str:
    names = list(dict.fromkeys(clean(step.tool[:_MAX_TOOL_NAME]) for step in steps))
    return ", ".join(f"`{name}`" for name in names[:5])


def counts_ordered(step: Step) -> set[int]:
    """The counts in the user's request that the call does not pass on, so that each may count calls."""
    counts = (count for count in counts_in(step.request) if count <= _MAX_ORDERED_CALLS)
    return {count for count in counts if str(count) not in step.call.words}


def _was_ordered(loop: Loop) -> bool:
    step = loop.cycle[0]
    counts = counts_ordered(step) if step.call.has_client_id else counts_in(step.request, only_times=True)
    return loop.rounds < max(counts, default=0)


def _find_loop(steps: list[Step], turn: Exchange, allowances: Mapping[str, int]) -> Loop | None:
    """The loop that the turn's calls continue. One beyond its allowance comes before one within."""
    steps = [step for step in steps if step.task == steps[-1].task]
    excused = None
    for at in range(len(steps) - 1, max(len(steps) - 1 - _MAX_JUDGED_CALLS, 0), -1):
        if steps[at].turn is not turn:
            break
        loop = _cycle_before(steps, at, allowances) or _irregular_loop_before(steps, at, allowances)
        if loop is None or _moves_on(steps, at):
            continue
        if not loop.polling:
            return loop
        excused = excused or loop
    return excused


def _cycle_before(steps: list[Step], at: int, allowances: Mapping[str, int]) -> Loop | None:
    for length in range(1, min(_MAX_CYCLE_CALLS, at // ROUNDS_ALLOWED) + 1):
        if steps[at - 1].batch - steps[at - length].batch >= MAX_CYCLE_STEPS:
            break
        if steps[at].batch == steps[at - length].batch or not steps[at].repeats(steps[at - length]):
            continue
        cycle = steps[at - length : at]
        allowed = _allowance(cycle, allowances)
        start, first = at - 1, max(length, at - length * max(allowed, _MAX_COUNTED_ROUNDS))
        while start >= first and steps[start].repeats(steps[start - length]):
            start -= 1
        rounds = 1 + (at - 1 - start) // length
        if rounds >= ROUNDS_ALLOWED:
            return Loop(cycle, rounds, polling=rounds < allowed)
    return None


def _irregular_loop_before(steps: list[Step], at: int, allowances: Mapping[str, int]) -> Loop | None:
    """A call that has had one result three times, in no fixed rhythm, with nothing new tried since."""
    recent = [step for step in steps[max(at - _RECENT_CALLS, 0) : at] if step.batch != steps[at].batch]
    same = [index for index, step in enumerate(recent) if step.call.signature == steps[at].call.signature]
    if len(same) <= ROUNDS_ALLOWED or not steps[at].repeats(recent[same[-1]]):
        return None
    since = range(same[-1 - ROUNDS_ALLOWED] + 1, len(recent))
    if _allowance(recent[since.start - 1 :], allowances) > ROUNDS_ALLOWED:
        return None
    if all(any(recent[index].repeats(step) for step in recent[:index]) for index in since):
        return Loop([recent[same[-1]]], ROUNDS_ALLOWED + 1, polling=False)
    return None


def _allowance(cycle: list[Step], allowances: Mapping[str, int]) -> int:
    return max(ROUNDS_ALLOWED, *(allowance_of(step, allowances) for step in cycle))


def allowance_of(step: Step, allowances: Mapping[str, int]) -> int:
    """How often it may get one result because it waits for something, or 0."""
    is_waiting = any(result.is_running for result in step.results)
    return allowances.get(step.tool, _WAITS_ALLOWED if is_waiting else 0)


def _moves_on(steps: list[Step], at: int) -> bool:
    """Whether the same call got another result later in this turn: then the waiting was worth it."""
    return any(
        later.call.signature == steps[at].call.signature and later.results and not later.repeats(steps[at])
        for later in steps[at + 1 :]
    )
