"""Makes a history fit. It gives up older images, old tool results, old turns, then a message's middle."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from app.context.entries import Entry
from app.context.limits import Limits
from app.context.oversize import LEAST_MESSAGE_TOKENS, cut_alone, cut_to
from app.context.steps import Step, messages_in, tokens_in

KEPT_SHARE = 0.4
"""How full a compaction leaves the window. The rest is for turns to come, which then only append."""

_LEAST_OLDER_SHARE = 0.25


@dataclass(slots=True)
class Window:
    """`start` counts the steps that were left out before it."""

    start: int
    steps: list[Step]
    is_all: bool = False


class Compactor:
    """`is_complete` says that `steps` go back to the branch's start."""

    def __init__(self, steps: Sequence[Step], is_complete: bool, limits: Limits) -> None:
        self._steps = steps
        self._is_complete = is_complete
        self._limits = limits
        self._lighten: Callable[[Entry], Entry] = Entry.folded if limits.policy.compact else _without_images

    def recent_start(self, end: int, keep_messages: int) -> int:
        """Where the steps begin that hold the last `keep_messages`."""
        start, count = end, 0
        while start and count < max(1, keep_messages):
            count += len(self._steps[start - 1].entries)
            if start < end and count > self._limits.all_messages:
                break
            start -= 1
        return start

    def keeping_recent(self, end: int, keep_messages: int, set_aside: int = 0) -> Window | None:
        """The steps before `end`, with the text of the recent ones whole. None if they don't fit."""
        first = self.recent_start(end, keep_messages)
        recent = self._shedding_images(self._steps[first:end])
        if tokens_in(recent) > self._limits.room:
            return None
        return self._all_of(first, recent) or self._newest_of(first, recent, set_aside)

    def cutting(self, keep_messages: int) -> Window:
        """When even the recent steps are too large. Only a budget with no room for a marker is exceeded."""
        limits, end = self._limits, len(self._steps)
        first = self.recent_start(end, keep_messages)
        *others, newest = self._shedding_images(self._steps[first:])
        for dropped in range(max(0, len(others) - limits.room // LEAST_MESSAGE_TOKENS), len(others) + 1):
            start = first + dropped
            tokens = limits.room - (0 if self._is_complete and not start else limits.summary)
            if newest.tokens > limits.room:
                if cut := cut_to([*others[dropped:], newest], tokens):
                    return Window(start, cut)
            elif cut := cut_to(others[dropped:], (tokens - newest.tokens) // (2 if limits.recall else 1)):
                return Window(start, [*cut, newest])
        return Window(end - 1, [cut_alone(newest, limits.room)])

    def _all_of(self, first: int, recent: list[Step]) -> Window | None:
        if not self._is_complete:
            return None
        tokens, messages = (
            self._limits.room - tokens_in(recent),
            self._limits.all_messages - messages_in(recent),
        )
        if len(self._older(first, self._lighten, tokens, messages)) < first:
            return None
        for lighten in (_as_it_is, _without_images, self._lighten):
            if len(older := self._older(first, lighten, tokens, messages)) == first:
                break
        return Window(0, older + recent, is_all=True)

    def _newest_of(self, first: int, recent: list[Step], set_aside: int) -> Window:
        size, used = self._limits.window, tokens_in(recent)
        tokens = max(KEPT_SHARE * size - set_aside - used, min(_LEAST_OLDER_SHARE * size, size - used))
        messages = self._limits.window_messages // 2 - messages_in(recent)
        older = self._older(first, self._lighten, tokens, messages)
        # It opens with the user's words if they are near, rather than with the answer to something unseen.
        opening = [step.entries[0].role for step in (older + recent[:1])[:2]]
        if opening == ["assistant", "user"]:
            del older[0]
        return Window(first - len(older), older + recent)

    def _older(
        self, first: int, lighten: Callable[[Entry], Entry], tokens: float, messages: int
    ) -> list[Step]:
        """As many of the steps before `first` as fit."""
        older = []
        for index in range(first - 1, -1, -1):
            step = self._steps[index].map(lighten)
            tokens -= step.tokens
            messages -= len(step.entries)
            if tokens < 0 or messages < 0:
                break
            older.append(step)
        return older[::-1]

    def _shedding_images(self, recent: Sequence[Step]) -> list[Step]:
        """Oldest first, until they fit. The last step's images go only if no cut of its text would help."""
        steps, room = list(recent), self._limits.room
        images = [tokens for step in steps for entry in step.entries for tokens in entry.image_tokens]
        if not images or tokens_in(steps) <= room:
            return steps
        newest = steps[-1].entries
        newest_images = sum(len(entry.image_tokens) for entry in newest)
        least_text = sum(
            min(entry.tokens - sum(entry.image_tokens), LEAST_MESSAGE_TOKENS) for entry in newest
        )
        for count in range(len(images) - 1, -1, -1):
            if count < newest_images and least_text * 2 + sum(images[-count - 1 :]) <= room:
                break
            steps = with_newest_images(steps, count)
            if tokens_in(steps) <= room:
                break
        return steps


def with_newest_images(steps: Sequence[Step], count: int) -> list[Step]:
    lighter: dict[Entry, Entry] = {}
    for step in reversed(steps):
        for entry in reversed(step.entries):
            if entry.image_tokens:
                lighter[entry] = entry.with_newest_images(count)
                count = max(0, count - len(entry.image_tokens))
    return [step.map(lambda entry: lighter.get(entry, entry)) for step in steps] if lighter else list(steps)


def _as_it_is(entry: Entry) -> Entry:
    return entry


def _without_images(entry: Entry) -> Entry:
    return entry.with_newest_images(0)
