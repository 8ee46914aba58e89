"""A stream of messages as turns: each reply of the model, with what it was given since the one before."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from app.messages.model import Message


class Turn(NamedTuple):
    input: list[Message]
    output: list[Message]


class TurnGrouper:
    """Takes one conversation's messages one by one. System messages are not history, and are left out."""

    def __init__(self) -> None:
        self._turn = Turn([], [])
        self._has_spoken = False

    def add(self, message: Message) -> Turn | None:
        """Returns the turn before this message, if this message starts another."""
        role = message.role
        if role == "system":
            return None
        # The Responses API gives one reply as several items, of which one at most has a role.
        speaks = role == "assistant" and not message.is_item
        ends_turn = self._turn.output and (role != "assistant" or (speaks and self._has_spoken))
        finished = self.finish() if ends_turn else None
        (self._turn.output if role == "assistant" else self._turn.input).append(message)
        self._has_spoken |= speaks
        return finished

    def finish(self) -> Turn | None:
        """Returns what is left. Its output is empty if the last input was never answered."""
        turn, self._turn, self._has_spoken = self._turn, Turn([], []), False
        return turn if turn.input or turn.output else None


def group_turns(messages: Iterable[Message]) -> Iterator[Turn]:
    grouper = TurnGrouper()
    for message in messages:
        if turn := grouper.add(message):
            yield turn
    if turn := grouper.finish():
        yield turn
