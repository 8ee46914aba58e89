"""What compaction costs a coding agent: its bill with a prompt cache, and the names that it can still see."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

from app.context.schemas import Context
from app.memory.recall.segments import searchable_text
from app.messages.model import Message
from app.services import Services
from app.storage.repositories.jobs import JobKind
from benchmarks.data import read_rows, split_run
from tests.support.chats import Chat
from tests.support.prompts import faults_in

_BUDGETS = (16_000, 32_000)
_EVERYTHING = 10_000_000
_CACHED_PRICE = 0.1
_WORD = re.compile(r"[\w./-]{4,}")
_MARK_OF_A_NAME = re.compile(r"[A-Za-z][/_.]\w|[a-z][A-Z]|^_\w")


@dataclass
class Tally:
    bill: float = 0
    names: int = 0
    kept: int = 0
    faults: int = 0


async def bill(services: Services, data: Path) -> None:
    """Every other run was kept aside while the compactor was tuned, so the halves are also shown apart."""
    runs = [row for row in read_rows(data, "coding_runs.jsonl") if row["id"].startswith("openhands")]
    tallies = [await replay_run(services, run["messages"]) for run in runs]
    for part, chosen in (("all", tallies), ("tuned on", tallies[::2]), ("kept aside", tallies[1::2])):
        show(part, chosen)


def show(part: str, runs: Sequence[dict[int, Tally]]) -> None:
    everything = sum(run[_EVERYTHING].bill for run in runs)
    for budget in _BUDGETS:
        cost, names, kept, faults = (
            sum(getattr(run[budget], name) for run in runs) for name in ("bill", "names", "kept", "faults")
        )
        print(
            f"{len(runs)} runs ({part}) at {budget:,} tokens: {cost / everything:.3f} of the bill, "
            f"{kept / names:.3f} of {names:,} names, {faults} prompts over budget or invalid",
            flush=True,
        )


async def replay_run(services: Services, run: Sequence[Any]) -> dict[int, Tally]:
    chat, history = Chat(services), ""
    tallies = {budget: Tally() for budget in (*_BUDGETS, _EVERYTHING)}
    previous: dict[int, list[Message]] = {budget: [] for budget in tallies}
    for number, (input, output) in enumerate(split_run([Message.parse(message) for message in run]), 1):
        history += _text_of(input)
        names = {name for name in _names_in_calls(output) if name in history}
        for budget, tally in tallies.items():
            context = await chat.context(input=input, max_tokens=budget)
            tally.bill += _cost(context, previous[budget])
            previous[budget] = context.messages
            if budget != _EVERYTHING:
                text = _text_of(context.messages)
                tally.names += len(names)
                tally.kept += sum(name in text for name in names)
                tally.faults += bool(input and faults_in(context, input))
        await chat.record(input, output)
        history += _text_of(output)
        if number % 20 == 0:
            await chat.work(JobKind.SUMMARIZE)
    return tallies


def _cost(context: Context, previous: Sequence[Message]) -> float:
    shared = takewhile(lambda each: each[0] == each[1], zip(context.messages, previous, strict=False))
    cached = sum(source.tokens for source in context.report.sources[: len(list(shared))])
    return context.tokens - (1 - _CACHED_PRICE) * cached


def _text_of(messages: Sequence[Message]) -> str:
    return "".join(f"{searchable_text(message)}\n" for message in messages)


def _names_in_calls(messages: Sequence[Message]) -> Iterator[str]:
    """By a rule of its own, so that the compactor is not measured against its own idea of a name."""
    for call in (call for message in messages for call in message.calls):
        for value in json.loads(call.arguments).values():
            words = (word.strip(".-") for word in _WORD.findall(str(value)))
            yield from filter(_MARK_OF_A_NAME.search, words)
