"""Messages with all that compaction asks about them, and the steps in which they stay or go."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from app.messages import edits
from app.messages.calls import answered_call_id, calls_of
from app.messages.edits import BLANK_SCREENSHOT
from app.messages.images import attachments_of, images_of
from app.messages.models import ModelFamily
from app.messages.reasoning import has_signed_reasoning, is_reasoning_item
from app.messages.replies import as_resent, is_empty_reply
from app.messages.shapes import Message, Role, role_of
from app.messages.tokens import file_tokens, message_tokens, reasoning_tokens
from app.storage.branch import Body, Turn, TurnNode

_FOLDED_RESULT_CHARS = 120
_FOLDED_ARGUMENT_CHARS = 200

_NO_RESULT = "[No result was recorded for this call.]"


@dataclass(slots=True, eq=False)
class Entry:
    """Shared between requests. One with an `index` but no `place` is part of the newest input.

    `position` is the number of tokens before it on its branch, hidden turns included. One that `joins_next`
    goes into the prompt as the first paragraph of the message after it.
    """

    message: Message
    family: ModelFamily
    node: TurnNode | None = None
    index: int | None = None
    position: float = 0
    in_parallel: bool = False
    changed: bool = False
    is_cut: bool = False
    images_removed: int = 0
    is_empty_reply: bool = False
    joins_next: bool = False
    keeps_attachments: bool = False
    keeps_reasoning: bool = False

    role: Role = field(init=False)
    tokens: int = field(init=False)
    image_tokens: list[int] = field(init=False)
    call_ids: list[str] = field(init=False)
    answers: str | None = field(init=False)
    is_item: bool = field(init=False)
    is_reasoning: bool = field(init=False)
    is_signed: bool = field(init=False)
    _variants: dict[Hashable, "Entry"] = field(init=False)

    def __post_init__(self) -> None:
        message, family = self.message, self.family
        self.role = role_of(message)
        self.tokens = message_tokens(message, family, answers_parallel_call=self.in_parallel)
        self.image_tokens = [
            math.ceil(family.images.tokens(image.size, image.low_detail) * family.margin)
            for image in images_of(message)
            if not (self.images_removed and image.part is message.get("output"))
        ]
        self.call_ids = [call.id for call in calls_of(message)]
        self.is_item = message.get("role") is None
        self.answers = None if self.is_item and "call_id" not in message else answered_call_id(message)
        self.is_reasoning = is_reasoning_item(message)
        self.is_signed = has_signed_reasoning(message)
        self._variants = {}

    @property
    def uncut_tokens(self) -> int:
        """The share of `tokens` that no cut of its text takes away."""
        tokens = file_tokens(self.message, self.family) if self.keeps_attachments else 0
        tokens += reasoning_tokens(self.message, self.family) if self.keeps_reasoning else 0
        return sum(self.image_tokens) + int(tokens * self.family.margin)

    def rewritten(self, message: Message, *, is_cut: bool = False) -> "Entry":
        if message is self.message:
            return self
        return replace(self, message=message, changed=True, is_cut=self.is_cut or is_cut)

    def as_parallel_result(self) -> "Entry":
        return self._variant("parallel", partial(replace, self, in_parallel=True))

    def joining_next(self) -> "Entry":
        return self._variant("joining", partial(replace, self, joins_next=True))

    def keeping_attachments(self) -> "Entry":
        return replace(self, keeps_attachments=True) if attachments_of(self.message) else self

    def keeping_reasoning(self) -> "Entry":
        if self.role != "assistant":
            return self
        return self._variant("in progress", partial(replace, self, keeps_reasoning=True))

    def with_newest_images(self, count: int) -> "Entry":
        if self.keeps_attachments or (excess := len(self.image_tokens) - count) <= 0:
            return self
        return self._variant(count, partial(self._without_images, excess))

    def folded(self) -> "Entry":
        """As it stands in an old step: a call in brief, or a result on one line."""
        if self.role != "tool" and not self.call_ids:
            return self.with_newest_images(0)
        return self._variant("folded", self._fold)

    def _without_images(self, count: int) -> "Entry":
        message = edits.without_images(self.message, count)
        return replace(self, message=message, changed=True, images_removed=self.images_removed + count)

    def _fold(self) -> "Entry":
        plain = self.with_newest_images(0)
        if self.role == "tool":
            message = edits.as_one_line(plain.message, _FOLDED_RESULT_CHARS)
        else:
            message = edits.with_short_arguments(plain.message, _FOLDED_ARGUMENT_CHARS)
        folded = plain.rewritten(message, is_cut=True)
        return folded if folded.tokens < plain.tokens else plain

    def _variant(self, key: Hashable, make: Callable[[], "Entry"]) -> "Entry":
        if key not in self._variants:
            self._variants[key] = make()
        return self._variants[key]


def entries_of(
    messages: Sequence[Message], family: ModelFamily, position: float = 0, node: TurnNode | None = None
) -> list[Entry]:
    entries = []
    for index, message in enumerate(messages):
        entries.append(Entry(message, family, node, index, position))
        position += entries[-1].tokens / family.margin
        position = min(position, node.tokens_through) if node else position
    return entries


def entries_of_turn(turn: Turn, family: ModelFamily) -> list[Entry]:
    node = turn.node

    def read(body: Body) -> list[Entry]:
        messages = [*body.input, *map(as_resent, body.output)]
        entries = entries_of(messages, family, node.tokens_through - node.tokens, node)
        for entry in entries[len(body.input) :]:
            entry.is_empty_reply = is_empty_reply(entry.message)
        return entries

    return turn.body.memo(family, read)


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
