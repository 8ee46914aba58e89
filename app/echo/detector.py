"""Judges one turn against the turns before it. Pure: the caller fetches the turns and runs the model."""

from collections.abc import Sequence

from app.echo import wording
from app.echo.circles import rounds_in
from app.echo.code import code_changed
from app.echo.exchange import Exchange
from app.echo.excuses import Excuses
from app.echo.loops.cycles import MAX_CYCLE_STEPS, ROUNDS_ALLOWED, find_loop
from app.echo.loops.run import steps_in
from app.echo.near.likeness import Vectors
from app.echo.near.service import NearCheck, Replies
from app.echo.reply import Reply
from app.echo.schemas import Verdict
from app.policy import Policy

NEAR_WINDOW_REPLIES = 20

_NO_ECHO = Verdict()


def turns_needed(policy: Policy) -> int:
    """Enough for the longest cycle with a turn of talk after each step, and for the largest allowance."""
    allowance = max(policy.polling_tools.values(), default=0)
    return max(2 * MAX_CYCLE_STEPS * ROUNDS_ALLOWED, MAX_CYCLE_STEPS * allowance) + 1


class EchoCheck:
    """Runs the cheap stages at once. Embed `texts_to_embed`, if there are any, and ask for the `verdict`.

    `earlier` is oldest first: the latest `turns_needed` turns, after any older ones that are among the
    latest `NEAR_WINDOW_REPLIES` replies or have the candidate's `reply_hash`.
    """

    def __init__(self, earlier: Sequence[Exchange], candidate: Exchange, policy: Policy) -> None:
        self.texts_to_embed: list[str] = []
        self._near: NearCheck | None = None
        turns = [part for turn in earlier for part in turn.unfolded(is_stored=True)]
        turns += candidate.unfolded(is_stored=False)
        *earlier, candidate = turns
        recent = turns[-turns_needed(policy) - 1 :]
        steps = steps_in(recent) if any(turn.has_calls for turn in recent[-2:]) else []
        self._excuses = Excuses(turns, steps, policy)
        loop = find_loop(steps, candidate, policy.polling_tools)
        self._found = wording.tool_loop(loop, candidate) if loop else _NO_ECHO
        if candidate.reply and not self._found.is_echo:
            self._judge_text(earlier, candidate, candidate.reply, policy)

    def verdict(self, vectors: Vectors | None) -> Verdict:
        """`vectors` maps each of `texts_to_embed` to its unit vector. With None, words alone decide."""
        if self._near is None or not (matches := self._near.matches(vectors)):
            return self._found
        best, score = matches[0]
        excuse = self._excuses.for_near(best.turn, best.pair, score)
        return wording.repeat("near", [(suspect.turn, each) for suspect, each in matches], excuse)

    def _judge_text(
        self, earlier: Sequence[Exchange], candidate: Exchange, reply: Reply, policy: Policy
    ) -> None:
        replies = [(turn, said) for turn in reversed(earlier) if (said := turn.reply)]
        if same := _same_replies(replies, reply):
            verdict = wording.repeat(
                "exact", [(turn, 1.0) for turn in same], self._excuses.for_exact(same[0])
            )
            if verdict.is_echo or not self._found.excused:
                self._found = verdict
        elif rounds := rounds_in(reply):
            self._found = wording.self_repeat(rounds, asked_for=self._excuses.for_circles())
        elif reply.is_whole and not self._excuses.only_calls(candidate) and not self._found.excused:
            self._near = NearCheck(replies[:NEAR_WINDOW_REPLIES], reply, policy.similarity_threshold)
            self.texts_to_embed = self._near.texts_to_embed()


def _same_replies(replies: Replies, reply: Reply) -> list[Exchange]:
    """The hash overlooks indents and commas, which matter in code."""
    wanted = reply.hash
    return [
        turn
        for turn, said in replies
        if said.hash == wanted
        and (said.text == reply.text or not reply.is_whole or not code_changed(said.text, reply.text))
    ]
