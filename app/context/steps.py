"""Groups messages into steps that stay or go as a whole, and mends what a provider would refuse."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from app.context.entries import Entry
from app.messages.edits import BLANK_SCREENSHOT
from app.messages.shapes import Message

_NO_RESULT = "[No result was recorded for this call.]"


class Step(NamedTuple):
    """One message, or a model's calls with their reasoning and their results."""

    entries: Sequence[Entry]
    tokens: int

    def map(self, change: Callable[[Entry], Entry]) -> "Step":
        if len(self.entries) == 1 and change(self.entries[0]) is self.entries[0]:
            return self
        return step_of([change(entry) for entry in self.entries])


def step_of(entries: Sequence[Entry]) -> Step:
    return Step(entries, sum(entry.tokens for entry in entries))


def tokens_in(steps: Iterable[Step]) -> int:
    return sum(step.tokens for step in steps)


def messages_in(steps: Iterable[Step]) -> int:
    return sum(len(step.entries) for step in steps)


def steps_of(entries: Iterable[Entry]) -> list[Step]:
    """A stray result is dropped. A call gets a placeholder result, unless it may still be answered."""
    steps = []
    group: _Group | None = None
    for entry in entries:
        if (group and group.takes(entry)) or entry.answers is not None:
            continue
        if group:
            steps += group.closed()
            group = None
        if entry.call_ids or entry.is_reasoning:
            group = _Group(entry)
        else:
            steps.append(Step((entry,), entry.tokens))
    return [*steps, step_of(group.entries)] if group else steps


class _Group:
    def __init__(self, first: Entry) -> None:
        self.entries = [first]
        self._unanswered = Counter(first.call_ids)
        self._waiting = len(first.call_ids)
        self._has_results = False

    def takes(self, entry: Entry) -> bool:
        if entry.answers is not None:
            return self._takes_result(entry)
        # Responses items come one after another, but a chat message with calls is a step of its own.
        if entry.role != "assistant" or not self.entries[0].is_item or (entry.call_ids and not entry.is_item):
            return False
        if not (self._waiting or self.entries[-1].is_reasoning or (entry.is_item and not self._has_results)):
            return False
        self.entries.append(entry)
        self._unanswered.update(entry.call_ids)
        self._waiting += len(entry.call_ids)
        return True

    def closed(self) -> list[Step]:
        """Reasoning that led to nothing is refused by providers, so it goes."""
        entries = self.entries
        while entries and entries[-1].is_reasoning:
            entries.pop()
        for call in [entry for entry in entries if entry.call_ids] if self._waiting else ():
            for call_id in call.call_ids:
                if self._unanswered[call_id]:
                    self._unanswered[call_id] -= 1
                    placeholder = _placeholder(call.message, call_id)
                    entries.append(Entry(placeholder, call.family, position=call.position, changed=True))
        return [step_of(entries)] if entries else []

    def _takes_result(self, entry: Entry) -> bool:
        call_id = entry.answers or ""
        if not self._unanswered[call_id]:
            return False
        self._unanswered[call_id] -= 1
        self._waiting -= 1
        self._has_results = True
        self.entries.append(entry.as_parallel_result() if len(self.entries[0].call_ids) > 1 else entry)
        return True


def _placeholder(call: Message, call_id: str) -> Message:
    if call.get("role") is None:
        output = BLANK_SCREENSHOT if call["type"] == "computer_call" else _NO_RESULT
        return {"type": f"{call['type']}_output", "call_id": call_id, "output": output}
    if isinstance(call.get("function_call"), dict):
        return {"role": "function", "name": call_id, "content": _NO_RESULT}
    return {"role": "tool", "tool_call_id": call_id, "content": _NO_RESULT}
