"""When saying the same again is in order."""

from collections.abc import Sequence

from app.echo.asking import asks_for_other_words, asks_for_refrain, asks_to_repeat
from app.echo.comparison import Comparison
from app.echo.exchange import Exchange
from app.echo.follow_up import answers_anew
from app.echo.lazy import lazy
from app.echo.loops import Step
from app.echo.reply import Reply
from app.policy import Policy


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
        return (
            "new_request"
            if self._request and answers_anew(self._request, matched.request, pair, score)
            else None
        )

    def for_circles(self) -> bool:
        return self._request is not None and asks_for_refrain(self._request.text)

    @lazy
    def _request(self) -> Reply | None:
        """The user's latest message, unless a reply has already answered it."""
        for turn in reversed(self._turns):
            has_answered = turn is not self._turns[-1] and turn.reply and not turn.ends_in_call
            # A turn with no input at all is another answer to the input before it.
            if has_answered and (self._turns[-1].input or not turn.request):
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
