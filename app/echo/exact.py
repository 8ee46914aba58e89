"""Finds a reply that repeats an earlier one word for word."""

from app.echo.code import code_changed
from app.echo.exchange import Exchange
from app.echo.window import Repeat, Window

ADVICE = (
    "You already told the user this. Respond to their latest message without repeating yourself: add "
    "information, or ask what is still unclear. If your answer stands, keep to it and say so in other words."
)


def detect_exact(window: Window) -> Repeat | None:
    if not (same := same_replies(window)):
        return None
    fact = f"Repeats {same[0].label} word for word"
    return Repeat("exact", fact, ADVICE, [(turn, 1.0) for turn in same], window.excuses.for_exact(same[0]))


def same_replies(window: Window) -> list[Exchange]:
    """Newest first. The hash overlooks indents and commas, which matter in code."""
    if not (reply := window.turn.reply):
        return []
    return [
        turn
        for turn, said in window.replies
        if said.hash == reply.hash
        and (said.text == reply.text or not reply.is_whole or not code_changed(said.text, reply.text))
    ]
