"""Real text: one part fills the sessions, and another, which they have not seen, is measured."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from typing import Any, Self

from app.messages.model import Message
from app.messages.parts import Json
from benchmarks.data import read_rows, split_run

Exchange = tuple[list[Json], list[Json]]


@dataclass(frozen=True)
class Corpus:
    filler: list[Exchange]
    chat: list[Exchange]
    support: list[Exchange]
    tool_output: Iterator[str]
    """The characters of coding agents' tool results, round and round."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        chats = [_answered(row["messages"]) for row in read_rows(folder, "long_chats.jsonl")]
        runs = [split_run(row["messages"]) for row in read_rows(folder, "support_runs.jsonl")]
        steps = [Message(raw) for row in read_rows(folder, "coding_runs.jsonl") for raw in row["messages"]]
        half = len(chats) // 2
        return cls(
            filler=[turn for chat in chats[:half] for turn in chat],
            chat=[turn for chat in chats[half:] for turn in chat],
            support=[turn for run in runs for turn in run],
            tool_output=cycle("\n".join(step.text for step in steps if step.role == "tool")),
        )

    def history(self, turns: int) -> list[Exchange]:
        """The filler goes round as often as needed. A number keeps any two messages from being equal."""
        return [
            (_numbered(question, number), _numbered(answer, number))
            for number, (question, answer) in enumerate(islice(cycle(self.filler), turns))
        ]

    def mixed(self, turns: int) -> list[Exchange]:
        """Half chat and half support, each in its own order."""
        return self.chat[: turns // 2] + self.support[: turns - turns // 2]


def messages_of(turns: Iterable[Exchange]) -> list[Any]:
    return [message for question, answer in turns for message in question + answer]


def _answered(messages: list[Json]) -> list[Exchange]:
    return [(question, answer) for question, answer in split_run(messages) if question]


def _numbered(messages: list[Json], number: int) -> list[Json]:
    return [{**message, "content": f"{message['content']} ({number})"} for message in messages]
