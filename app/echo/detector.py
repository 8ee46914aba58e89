"""Judges one turn against the turns before it."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from app.echo.exchange import Exchange
from app.echo.verdict import Match, Verdict
from app.policy import Policy

NEAR_WINDOW_REPLIES = 20


def turns_needed(policy: Policy) -> int:
    return max(20, max(policy.polling_tools.values(), default=0) + 2)


class EchoCheck:
    def __init__(self, earlier: Sequence[Exchange], candidate: Exchange, policy: Policy) -> None:
        self.texts_to_embed: list[str] = []
        self._same = [turn for turn in earlier if turn.reply_hash and turn.reply_hash == candidate.reply_hash]

    def verdict(self, vectors: Mapping[str, NDArray[np.float32]] | None) -> Verdict:
        if not self._same:
            return Verdict()
        return Verdict(
            is_echo=True,
            kind="exact",
            score=1.0,
            matched_turn_id=self._same[-1].id,
            matches=[Match(turn_id=turn.id, score=1.0) for turn in reversed(self._same)],
            reason=f"Repeats turn {self._same[-1].number} word for word.",
            advice="You already gave this reply. Say something that moves the conversation on.",
        )
