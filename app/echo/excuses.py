"""When saying the same again is in order."""

import re
from collections.abc import Sequence
from functools import cached_property

from app.echo.asking import asks_for_other_words, asks_for_refrain, asks_to_repeat
from app.echo.comparison import Comparison
from app.echo.exchange import Exchange
from app.echo.loops import Step
from app.echo.reply import Reply
from app.echo.words import COURTESY, FRAMING, senses_of
from app.policy import Policy

_NEW_REQUEST_WORDS = 4
_SURE_DESPITE_NEW_REQUEST = 0.9
_REFUSAL = re.compile(
    r"\b(?:can ?not|can't|unable|non-\w+|not (?:be )?(?:able|possible|allowed|permitted|eligible))\b", re.I
)


class Excuses:
    """Looks at what led up to the last of `turns`: the user's request, and the tool steps since."""

    def __init__(self, turns: Sequence[Exchange], steps: list[Step], policy: Policy) -> None:
        self._turns, self._steps, self._policy = turns, steps, policy

    def for_exact(self, matched: Exchange) -> str | None:
        reply = self._turns[-1].reply
        if self._request and asks_to_repeat(self._request.text):
            return "asked_to_repeat"
        if reply and reply.is_short:
            return "short_reply"
        return self._for_tool_steps(matched)

    def for_near(self, matched: Exchange, pair: Comparison, score: float) -> str | None:
        if excuse := self.for_exact(matched):
            return excuse
        if self._request and asks_for_other_words(self._request.text):
            return "asked_to_repeat"
        if self._has_news(self._steps_behind(self._turns[-1]), self._steps_behind(matched)):
            return "tool_step"
        return "new_request" if self._answers_new_request(matched, pair, score) else None

    def for_circles(self) -> bool:
        return self._request is not None and asks_for_refrain(self._request.text)

    @cached_property
    def _request(self) -> Reply | None:
        """The user's latest message, unless a reply has already answered it."""
        for turn in reversed(self._turns):
            if turn is not self._turns[-1] and turn.reply and not turn.ends_in_call:
                # A turn with no input at all is another answer to the input before it.
                if self._turns[-1].input or not turn.request:
                    return None
            if turn.request:
                return turn.request
        return None

    def _for_tool_steps(self, matched: Exchange) -> str | None:
        """Words that go with tool calls are judged by the calls: a loop among those is found on its own."""
        if self._turns[-1].ends_in_call:
            return "tool_step"
        now, then = self._steps_behind(self._turns[-1]), self._steps_behind(matched)
        if any(step.tool in self._policy.polling_tools for step in now):
            return "polling"
        same_tools = {step.tool for step in now} & {step.tool for step in then}
        return "tool_step" if same_tools and self._has_news(now, then) else None

    def _steps_behind(self, turn: Exchange) -> list[Step]:
        """The calls that this turn's reply reports on: its own, and those since the reply before it."""
        behind = {turn}
        for before in reversed(self._turns[: self._turns.index(turn)]):
            if before.reply and not before.ends_in_call:
                break
            behind.add(before)
        return [step for step in self._steps if step.turn in behind]

    @staticmethod
    def _has_news(now: list[Step], then: list[Step]) -> bool:
        return any(not any(step.repeats(old) for old in then[-20:]) for step in now[-20:])

    def _answers_new_request(self, matched: Exchange, pair: Comparison, score: float) -> bool:
        """Whether the user has since raised something that the old facts may rightly answer."""
        if self._request is None:
            return False
        asked_before = matched.request.senses if matched.request else frozenset()
        raised = [
            word
            for word in self._request.content
            if word.stem not in COURTESY and word.stem not in FRAMING and asked_before.isdisjoint(word.senses)
        ]
        subjects = senses_of(raised)
        takes_up = any(
            word.stem in pair.news and not subjects.isdisjoint(word.senses) for word in pair.gained
        )
        if takes_up and len(pair.gained) > len(pair.lost):
            return True
        picks_out = raised and "?" in self._request.tokens and 2 * len(pair.lost) > len(pair.old.content) > 3
        if picks_out or len(raised) < _NEW_REQUEST_WORDS:
            return bool(picks_out)
        # Telling a model that holds to a refusal to say something new would invite it to give in.
        return score < _SURE_DESPITE_NEW_REQUEST or bool(_REFUSAL.search(pair.new.reply.plain))
