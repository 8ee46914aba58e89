"""The summary that ends where a prompt's window starts."""

from collections.abc import Collection, Hashable, Sequence
from functools import partial

from app.context.draft import Draft
from app.context.entries import Entry
from app.context.notes import summary_note
from app.context.plan import Plan
from app.history.branch import Branch
from app.history.reader import History
from app.lru import Lru
from app.memory.growth import pool_of
from app.memory.lines import Line, lines_of
from app.memory.outline import Outline
from app.memory.recap import Recaps
from app.messages.shapes import Message
from app.offload import run_sized

_CACHE_BYTES = 8 * 1024 * 1024
_OPENING_INPUT_MESSAGES = 10
_CLOSING_INPUT_MESSAGES = 400
_WORK_PER_MESSAGE = 2000
_WORK_PER_LINE = 100


class SummaryNotes:
    """A cached note's key names all that it was made from, so it is never served for anything else."""

    def __init__(self, history: History) -> None:
        self._recaps = Recaps(history)
        self._notes: Lru[Hashable, Entry] = Lru(_CACHE_BYTES, _memory_for)

    async def before(
        self, plan: Plan, draft: Draft, outline: Outline, tokens: int, muted_depths: Collection[int]
    ) -> Entry | None:
        branch, family = draft.branch, draft.family
        left_out_input = [] if plan.opening else [entry.message for entry in draft.input[: plan.start_index]]
        key = _key(plan, branch, outline), tokens, family, tuple(muted_depths)
        if not left_out_input and (note := self._notes.get(key)):
            return note
        lines = await self._lines(plan, branch, outline) + await _lines_of_input(left_out_input, branch)
        if muted_depths:
            lines = [line for line in lines if line.depth not in muted_depths or line.speaker != "assistant"]
        note = await run_sized(len(lines) * _WORK_PER_LINE, partial(summary_note, lines, tokens, family))
        if note and not left_out_input:
            self._notes.put(key, note)
        return note

    async def _lines(self, plan: Plan, branch: Branch, outline: Outline) -> list[Line]:
        lines = (
            await self._recaps.lines_through(branch, outline, plan.summarised.depth)
            if plan.summarised
            else []
        )
        if plan.opening and plan.start_index:
            lines += [line for line in await pool_of([], [plan.opening]) if line.message < plan.start_index]
        return lines


async def _lines_of_input(messages: Sequence[Message], branch: Branch) -> list[Line]:
    closing = messages[_OPENING_INPUT_MESSAGES:][-_CLOSING_INPUT_MESSAGES:]
    sample = [*messages[:_OPENING_INPUT_MESSAGES], *closing]
    return await run_sized(len(sample) * _WORK_PER_MESSAGE, partial(lines_of, sample, branch.depth + 1))


def _key(plan: Plan, branch: Branch, outline: Outline) -> Hashable:
    depth = plan.summarised.depth if plan.summarised else 0
    opening = plan.opening.place if plan.opening and plan.start_index else None
    return (
        (
            branch.thread_id,
            outline.epoch,
            outline.floor,
            hash(tuple(outline.ignored_between(0, depth))),
        ),
        (outline.cover, outline.rolling, plan.summarised and plan.summarised.id),
        opening and (opening.id, opening.revision, plan.start_index),
        (branch.policy.summary_chunk_messages, branch.policy.summary_target_tokens),
    )


def _memory_for(note: Entry) -> int:
    return 8192 + 4 * len(note.message["content"])
