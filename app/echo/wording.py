"""Verdicts in words: a reason for a person, and advice for the model. Neither quotes a message."""

from collections.abc import Sequence

from app.echo.exchange import Exchange
from app.echo.loops.cycles import Loop
from app.echo.schemas import Match, Verdict
from app.messages.text import clean
from app.policy import EchoKind

_MAX_MATCHES = 20
_MAX_TOOL_NAME = 64
_REPEAT_ADVICE = (
    "You already told the user this. Respond to their latest message without repeating yourself: add "
    "information, or ask what is still unclear. If your answer stands, keep to it and say so in other words."
)
_EXCUSES = {
    "asked_to_repeat": "the user asked for that",
    "short_reply": "a reply this short may well come again",
    "polling": "its tool is allowed to poll",
    "tool_step": "it goes with another tool step",
    "new_request": "it answers a new point that the user raised",
    "refusal": "it holds to a refusal",
    "same_question": "the user asked the same question again",
    "structured": "it is data for a new input",
}


def repeat(kind: EchoKind, matches: Sequence[tuple[Exchange, float]], excuse: str | None) -> Verdict:
    turn, score = matches[0]
    source = f"turn {turn.number}" if turn.id else "an earlier reply in the input"
    fact = f"Repeats {source} word for word" if kind == "exact" else f"Says what {source} said"
    best_by_turn = {each.id: round(value, 3) for each, value in reversed(matches[:_MAX_MATCHES]) if each.id}
    found = Verdict(
        score=round(score, 3),
        matched_turn_id=turn.id or None,
        matches=[Match(turn_id=turn_id, score=value) for turn_id, value in reversed(best_by_turn.items())],
    )
    if excuse:
        return found.model_copy(update={"excused": excuse, "reason": f"{fact}, but {_EXCUSES[excuse]}."})
    reason = f"{fact}." if kind == "exact" else f"{fact}, with no new fact."
    return found.model_copy(
        update={"is_echo": True, "kind": kind, "reason": reason, "advice": _REPEAT_ADVICE}
    )


def tool_loop(loop: Loop, candidate: Exchange) -> Verdict:
    names = list(dict.fromkeys(clean(step.tool[:_MAX_TOOL_NAME]) for step in loop.cycle))
    tools = ", ".join(f"`{name}`" for name in names[:5])
    times = "twice" if loop.rounds == 2 else f"{loop.rounds} times"
    what = f"The call to {tools}" if len(loop.cycle) == 1 else f"A cycle of {len(loop.cycle)} calls ({tools})"
    fact = f"{what} has run {times} with the same arguments and results, and starts again"
    turns = list(
        dict.fromkeys(step.turn.id for step in loop.cycle if step.turn.id and step.turn is not candidate)
    )
    return Verdict(
        is_echo=not loop.polling,
        kind=None if loop.polling else "tool_loop",
        score=1.0,
        matched_turn_id=turns[0] if turns else None,
        excused="polling" if loop.polling else None,
        matches=[Match(turn_id=turn_id, score=1.0) for turn_id in turns],
        reason=f"{fact}, but {_EXCUSES['polling']}." if loop.polling else f"{fact}.",
        advice=None
        if loop.polling
        else f"You have called {tools} {times} with the same arguments, and the results did not change. "
        "Do not make the same call again. Use the results you have, change the arguments, try another tool, "
        "or tell the user what is blocking you.",
    )


def self_repeat(rounds: int, *, asked_for: bool) -> Verdict:
    fact = f"The reply says the same passage {rounds} times"
    if asked_for:
        return Verdict(
            score=1.0, excused="asked_to_repeat", reason=f"{fact}, but {_EXCUSES['asked_to_repeat']}."
        )
    return Verdict(
        is_echo=True,
        kind="self_repeat",
        score=1.0,
        reason=f"{fact}.",
        advice="Your reply went round in circles. Answer again, make each point once, and then stop.",
    )
