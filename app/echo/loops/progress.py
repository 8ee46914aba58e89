"""Finds an agent whose calls vary while nothing new comes of them. The signs are less sure than a cycle's."""

import re
from collections import Counter
from collections.abc import Callable

from app.echo.lazy import lazy
from app.echo.loops.cycles import allowance_of, counts_ordered, detect_tool_loop, named
from app.echo.loops.run import Step
from app.echo.window import Repeat, Window

_RECENT_CALLS = 60
_JUDGED_CALLS = 5  # of one turn
_ALIKE = 0.4
_SAME_ERRORS = 3
_SAME_RESULTS = 4
_FAILURES = 4
_GUESSES = 5  # looking in one place after another is sensible for a while
_STALE_CALLS = 7
_MESSAGE_WORDS = 6
_SEARCHED_CHARS = 50_000

_ADVICE = (
    "Small changes to the same attempt will not help. Work out the cause from the results you have, then "
    "take another approach, give your answer, or tell the user what is blocking you."
)


class _Attempt:
    """A call, and the calls before it since anything was last changed."""

    def __init__(self, step: Step, before: list[Step], window: Window) -> None:
        self.step, self._window = step, window
        self.before = before[self._start_in(before) :]

    def same_error(self) -> list[Step]:
        same = self._same_as_latest(_latest(self._alike, lambda step: step.failed))
        if len(same) < _SAME_ERRORS or self._works_through_a_list(same):
            return []
        is_guessing = self.step.call.reads and len(same) < _GUESSES and _fills_a_template(same)
        return [] if is_guessing else same

    def same_result(self) -> list[Step]:
        same = self._same_as_latest(self._alike)
        if len(same) < _SAME_RESULTS or same[-1].failed or not all(step.call.reads for step in same):
            return []
        same = self._since_any_news(same)
        is_bulk = len(same) < _SAME_RESULTS or _fills_a_template(same) or self._works_through_a_list(same)
        return [] if is_bulk else same

    def failed_before(self) -> list[Step]:
        failures = _latest(self.before, lambda step: step.failed)
        is_old = any(step in failures for step in self._earlier_tries)
        is_stuck = is_old and len(failures) >= _FAILURES and not self._works_through_a_list(failures)
        return failures if is_stuck else []

    def seen_before(self) -> list[Step]:
        times = len(self._earlier_tries)
        stale = _latest(self.before, self._is_stale) if times else []
        return stale if len(stale) >= (2 if times > 1 else _STALE_CALLS) else []

    def same_but_for_ids(self) -> list[Step]:
        call = self.step.call
        same = [step for step in self.before if step.call.outline == call.outline]
        if len(same) < _SAME_ERRORS or call.varies or not call.words:
            return []
        same = self._since_any_news(same)
        steps = [*same, self.step]
        if len(same) < _SAME_ERRORS or not all(step.resembles(same[0]) for step in steps):
            return []
        if all(step.repeats(same[0]) for step in steps):
            return []  # a plain cycle, which has its own rules and excuses
        if ids := {each for step in steps for each in step.call.ids} - set(same[0].call.ids):
            given = self._said_before(self.step, but_for=[])
            if self.step.task == 0 or any(each in given for each in ids):
                return []
        elif not (call.reads or len(call.words) >= _MESSAGE_WORDS or same[-1].got_the_same(same[-2])):
            return []  # each id in a result may name a new thing
        return [] if max(counts_ordered(self.step), default=0) > len(same) else same

    def _start_in(self, before: list[Step]) -> int:
        first: dict[bytes, int] = {}
        for at, step in enumerate(before):
            first.setdefault(step.call.signature, at)
        return next((at + 1 for at in reversed(first.values()) if self._may_change_things(before[at])), 0)

    def _may_change_things(self, step: Step) -> bool:
        if step.call.reads or step.call.outline == self.step.call.outline:
            return False
        return not (step.failed and step.tool == self.step.tool and step.call.likeness(self.step.call) > 0.1)

    @lazy
    def _earlier_tries(self) -> list[Step]:
        """This very call, unless its result has been changing."""
        tries = [step for step in self.before if step.call.signature == self.step.call.signature]
        return tries if tries and all(step.repeats(tries[0]) for step in (*tries, self.step)) else []

    @lazy
    def _alike(self) -> list[Step]:
        return [step for step in self.before if step.call.likeness(self.step.call) >= _ALIKE]

    def _same_as_latest(self, steps: list[Step]) -> list[Step]:
        if not steps or steps[-1] not in self.before[-2:] or not self.step.got_the_same(steps[-1]):
            return []
        return [step for step in steps if step.got_the_same(steps[-1])]

    def _since_any_news(self, steps: list[Step]) -> list[Step]:
        latest = _latest(self.before, lambda step: step in steps or self._is_stale(step))
        return [step for step in latest if step in steps]

    def _is_stale(self, step: Step) -> bool:
        return any(step.repeats(old) for old in self.before[: self.before.index(step)])

    def _works_through_a_list(self, steps: list[Step]) -> bool:
        """Whether each call has a target that it was given, which may have been before the turns in view."""
        distinct = list({step.call.signature: step for step in steps}.values())
        own = _own_words(distinct)
        if len(distinct) < 3 or not all(own):
            return False
        is_given = (
            _mentions(self._said_before(step, but_for=steps), words)
            for step, words in zip(distinct, own, strict=True)
        )
        is_range = all(any(word[-1].isdigit() for word in words) for words in own)
        return self.step.task == 0 or (next(is_given) and (is_range or all(is_given)))

    def _said_before(self, step: Step, *, but_for: list[Step]) -> str:
        """By the user and the tools."""
        steps, turns = self._window.steps, (*self._window.earlier, self._window.turn)
        earlier = [each for each in steps[: steps.index(step)][-_RECENT_CALLS:] if each not in but_for]
        texts = [result.text for each in earlier for result in each.results]
        results = {result.text for each in steps for result in each.results}
        texts += [turn.request.text for turn in turns if turn.request and turn.request.text not in results]
        return "\n".join(text[:_SEARCHED_CHARS] for text in texts).casefold()


_SIGNS: tuple[tuple[Callable[[_Attempt], list[Step]], str], ...] = (
    (_Attempt.same_error, "{count} similar calls to {tools} have met the same error"),
    (_Attempt.same_but_for_ids, "{count} calls to {tools} and their results differed only in notes or ids"),
    (_Attempt.failed_before, "The last {count} calls ({tools}) failed, and one of them is made again"),
    (_Attempt.seen_before, "The last {count} calls ({tools}) were all made before, with the same results"),
    (_Attempt.same_result, "{count} similar calls to {tools} have got the same result"),
)


def detect_no_progress(window: Window) -> Repeat | None:
    """Calls that are made together make progress if any one of them does."""
    steps = [step for step in window.steps[-_RECENT_CALLS:] if step.task == window.steps[-1].task]
    if not steps or steps[-1].turn is not window.turn:
        return None
    latest = [step for step in steps if step.batch == steps[-1].batch]
    before = [step for step in steps[: -len(latest)] if step.results]
    if len({step.batch for step in before}) < 2:
        return None
    is_waiting = any(allowance_of(step, window.policy.polling_tools) for step in (*before[-3:], *latest))
    if is_waiting or (window.is_excused and detect_tool_loop(window)):
        return None
    found = None
    for step in latest[:_JUDGED_CALLS]:
        if not (found := _first_sign(_Attempt(step, before, window))):
            return None
    return found


def _first_sign(attempt: _Attempt) -> Repeat | None:
    for sign, wording in _SIGNS:
        steps = sign(attempt)
        if len({step.batch for step in steps}) > 1:
            fact = wording.format(count=len(steps), tools=named(steps))
            turns = {step.turn: 1.0 for step in reversed(steps) if step.turn is not attempt.step.turn}
            return Repeat("no_progress", fact, f"{fact}. {_ADVICE}", list(turns.items()))
    return None


def _latest(steps: list[Step], holds: Callable[[Step], bool]) -> list[Step]:
    start = len(steps)
    while start and holds(steps[start - 1]):
        start -= 1
    return steps[start:]


def _own_words(steps: list[Step]) -> list[set[str]]:
    counts = Counter(word for step in steps for word in set(step.call.words))
    return [{word for word in step.call.words if counts[word] == 1} for step in steps]


def _fills_a_template(steps: list[Step]) -> bool:
    """Whether the calls have one form, and each has a word of its own in it."""
    lengths = [len(step.call.words) for step in steps]
    return max(lengths) - min(lengths) <= 1 and all(_own_words(steps))


def _mentions(text: str, words: set[str]) -> bool:
    present = (word for word in sorted(words)[:20] if word in text)
    return any(re.search(rf"(?<![a-z0-9]){re.escape(word)}(?![a-z0-9])", text) for word in present)
