"""A message with all that compaction asks about it, worked out once."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from app.history.bodies import Body
from app.history.branch import Place, Turn
from app.messages import edits
from app.messages.calls import answered_call_id, calls_of
from app.messages.images import attachments_of, images_of
from app.messages.models import ModelFamily
from app.messages.reasoning import has_signed_reasoning, is_reasoning_item
from app.messages.replies import as_resent, is_empty_reply
from app.messages.shapes import Message, Role, role_of
from app.messages.tokens import file_tokens, message_tokens, reasoning_tokens

_FOLDED_RESULT_CHARS = 120
_FOLDED_ARGUMENT_CHARS = 200


@dataclass(slots=True, eq=False)
class Entry:
    """Shared between requests. One with an `index` but no `place` is part of the newest input.

    `position` is the number of tokens before it on its branch, hidden turns included. One that `joins_next`
    goes into the prompt as the first paragraph of the message after it.
    """

    message: Message
    family: ModelFamily
    place: Place | None = None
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
    messages: Sequence[Message], family: ModelFamily, position: float = 0, place: Place | None = None
) -> list[Entry]:
    entries = []
    for index, message in enumerate(messages):
        entries.append(Entry(message, family, place, index, position))
        position += entries[-1].tokens / family.margin
        position = min(position, place.tokens_through) if place else position
    return entries


def entries_of_turn(turn: Turn, family: ModelFamily) -> list[Entry]:
    place = turn.place

    def read(body: Body) -> list[Entry]:
        messages = [*body.input, *map(as_resent, body.output)]
        entries = entries_of(messages, family, place.tokens_through - place.tokens, place)
        for entry in entries[len(body.input) :]:
            entry.is_empty_reply = is_empty_reply(entry.message)
        return entries

    return turn.body.memo(family, read)
