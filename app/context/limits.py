"""How a budget is shared between the summary, the window and recall."""

from dataclasses import dataclass

from app.policy import Policy

SUMMARY_FRAME_TOKENS = 30

_DEFAULT_RECALL_TOKENS = 4000
_CONVERSATION_RECALL_SHARE = 0.8
_AGENT_RECALL_SHARE = 0.25
_MOST_SUMMARY_SHARE = 0.3


@dataclass(frozen=True, slots=True)
class Limits:
    """`room` is the budget less what is never cut.

    Once turns are left out, `window` and `summary` are set aside, and recall may use whatever they leave.
    None of them depends on what the workers have done, so neither does the window.
    """

    budget: int
    room: int
    window: int
    summary: int
    recall: int
    policy: Policy

    @classmethod
    def of(
        cls, budget: int, room: int, policy: Policy, recall_tokens: int | None, *, recall_leads: bool
    ) -> "Limits":
        """A question in a conversation needs recall most. An agent at work needs its last steps more."""
        recall = _DEFAULT_RECALL_TOKENS if recall_tokens is None else recall_tokens
        share = _CONVERSATION_RECALL_SHARE if recall_leads or recall_tokens else _AGENT_RECALL_SHARE
        rest = room - min(recall, int(room * share))
        least_summary = min(3 * SUMMARY_FRAME_TOKENS, room // 4)
        summary = min(
            policy.summary_target_tokens + SUMMARY_FRAME_TOKENS,
            max(int(rest * _MOST_SUMMARY_SHARE), least_summary),
        )
        return cls(budget, room, max(0, rest - summary), summary, recall, policy)

    @property
    def all_messages(self) -> int:
        """System messages aside."""
        return self.policy.max_messages or 2**62

    @property
    def window_messages(self) -> int:
        """The summary may need a message of its own, but the most recent ones come before it."""
        least = min(self.all_messages, max(1, self.policy.keep_recent_messages))
        return max(least, self.all_messages - 1)
