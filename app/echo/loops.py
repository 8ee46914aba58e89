"""Finds an agent that goes through the same tool calls again, to the same results."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from app.echo.exchange import Exchange
from app.echo.steps import Call, Result

MAX_CYCLE_STEPS = 5
ROUNDS_ALLOWED = 2
_MAX_CYCLE_CALLS = 50  # a step may make several calls at once
_MAX_JUDGED_CALLS = 100
_MAX_COUNTED_ROUNDS = 20
_RECENT_CALLS = 30


@dataclass(eq=False)
class Step:
    call: Call
    turn: Exchange
    batch: int
    results: list[Result] = field(default_factory=list)

    @property
    def tool(self) -> str:
        return self.call.call.name

    def repeats(self, earlier: "Step") -> bool:
        """The same call, with the same result if it has one yet."""
        return (
            self.tool == earlier.tool
            and self.call.signature == earlier.call.signature
            and bool(earlier.results)
            and all(mine.same_as(theirs) for mine, theirs in zip(self.results, earlier.results, strict=False))
        )


class Loop(NamedTuple):
    cycle: list[Step]  # the latest whole round
    rounds: int
    polling: bool  # still within its allowance


def steps_in(turns: Sequence[Exchange]) -> list[Step]:
    """Every call in order, with its result. Calls made together are sorted, since their order is chance."""
    steps: list[Step] = []
    waiting: dict[str, deque[Step]] = {}
    for turn in turns:
        for event in turn.events:
            if isinstance(event, list):
                batch = [Step(call, turn, steps[-1].batch + 1 if steps else 0) for call in event]
                # Ids may be missing or used again, so a result answers the newest batch that has its id.
                waiting.update({step.call.call.id: deque() for step in batch})
                for step in batch:
                    waiting[step.call.call.id].append(step)
                steps += sorted(batch, key=lambda step: step.call.signature) if len(batch) > 1 else batch
            elif event.call_id is None:
                if steps:
                    steps[-1].results.append(event)
            elif unanswered := waiting.get(event.call_id) or waiting.get(""):
                unanswered.popleft().results.append(event)
    return steps


def find_loop(steps: list[Step], turns: Sequence[Exchange], allowances: Mapping[str, int]) -> Loop | None:
    """The loop that the last turn's calls continue. One beyond its allowance comes before one within."""
    excused = None
    for at in range(len(steps) - 1, max(len(steps) - 1 - _MAX_JUDGED_CALLS, 0), -1):
        if steps[at].turn is not turns[-1]:
            break
        loop = _cycle_before(steps, at, allowances) or _rut_before(steps, at, allowances)
        if loop is None or _moves_on(steps, at) or _serves_new_request(loop, turns):
            continue
        if not loop.polling:
            return loop
        excused = excused or loop
    return excused


def _cycle_before(steps: list[Step], at: int, allowances: Mapping[str, int]) -> Loop | None:
    for length in range(1, min(_MAX_CYCLE_CALLS, at // ROUNDS_ALLOWED) + 1):
        if steps[at - 1].batch - steps[at - length].batch >= MAX_CYCLE_STEPS:
            break
        if not steps[at].repeats(steps[at - length]):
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


def _rut_before(steps: list[Step], at: int, allowances: Mapping[str, int]) -> Loop | None:
    """A call that has had one result three times, in no fixed rhythm, with nothing new tried since."""
    recent = steps[max(at - _RECENT_CALLS, 0) : at]
    same = [place for place, step in enumerate(recent) if step.call.signature == steps[at].call.signature]
    if len(same) <= ROUNDS_ALLOWED or not steps[at].repeats(recent[same[-1]]):
        return None
    since = range(same[-1 - ROUNDS_ALLOWED] + 1, len(recent))
    if _allowance(recent[since.start - 1 :], allowances) > ROUNDS_ALLOWED:
        return None
    if all(any(recent[place].repeats(step) for step in recent[:place]) for place in since):
        return Loop([recent[same[-1]]], ROUNDS_ALLOWED + 1, polling=False)
    return None


def _allowance(cycle: list[Step], allowances: Mapping[str, int]) -> int:
    return max(ROUNDS_ALLOWED, *(allowances.get(step.tool, 0) for step in cycle))


def _moves_on(steps: list[Step], at: int) -> bool:
    """Whether the same call got another result later in this turn: then the waiting was worth it."""
    return any(
        later.call.signature == steps[at].call.signature and later.results and not later.repeats(steps[at])
        for later in steps[at + 1 :]
    )


def _serves_new_request(loop: Loop, turns: Sequence[Exchange]) -> bool:
    """A look-up that works, and that the agent makes again to answer each new question, is no loop."""
    if any(result.failed for step in loop.cycle for result in step.results):
        return False
    began = turns.index(loop.cycle[0].turn)
    answers = [turn.reply for turn in turns[:-1] if turn.reply and not turn.ends_in_call][-2:]
    questions = [turn.request for turn in turns if turn.request][-3:]
    return (
        any(turn.request for turn in turns[began + 1 :])
        and len(answers) == 2
        and len(questions) == 3
        and answers[0].is_unrelated_to(answers[1])
        and all(question.is_unrelated_to(questions[-1]) for question in questions[:-1])
    )
