import json
from itertools import count

from app.echo.detector import EchoCheck
from app.echo.exchange import Exchange
from app.messages.model import parse_messages
from app.policy import Policy

_ids = count()


class Conversation:
    """Judges each turn against those before it, and keeps it."""

    def __init__(self, embedder=None, **policy):
        self.embedder, self.policy, self.turns, self.embedded = embedder, Policy(**policy), [], []

    def turn(self, given, output):
        number = len(self.turns) + 1
        turn = Exchange(
            f"t{number}", number, parse_messages(given, "user"), parse_messages(output, "assistant")
        )
        check = EchoCheck(self.turns, turn, self.policy)
        self.embedded = texts = check.texts_to_embed
        self.turns = [*self.turns, turn]
        use_model = self.embedder and texts
        return check.verdict(dict(zip(texts, self.embedder.embed(texts), strict=True)) if use_model else None)

    def replies(self, earlier, later, between="Okay, go on."):
        self.turn("Hello.", earlier)
        return self.turn(between, later)

    def steps(self, *steps):
        """One turn for each (tool, arguments, result), with the result in the next turn's input."""
        verdicts, given = [], "Please do it."
        for tool, arguments, outcome in steps:
            asked, answered = step(tool, arguments, outcome)
            verdicts.append(self.turn(given, asked))
            given = answered
        return verdicts


def step(tool, arguments, outcome, text=None):
    """A call and its result, with a fresh id."""
    call_id = f"call_{next(_ids)}"
    function = {"name": tool, "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments)}
    return [
        {
            "role": "assistant",
            "content": text,
            "tool_calls": [{"id": call_id, "type": "function", "function": function}],
        },
        {"role": "tool", "tool_call_id": call_id, "content": outcome},
    ]


def said(text):
    return {"role": "assistant", "content": text}


def kinds(verdicts):
    return [verdict.kind for verdict in verdicts]
