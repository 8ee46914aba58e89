"""Fills what the window leaves of the budget with what it leaves out: a summary, and recalled excerpts."""

from collections.abc import Collection, Hashable, Sequence
from functools import partial
from uuid import UUID

from app.context.draft import Draft, Notes
from app.context.entries import Entry
from app.context.notes import is_bare_marker, recall_note, summary_note
from app.context.plan import Plan
from app.embeddings.service import EmbeddingService
from app.lru import Lru
from app.memory.outline import Outline, read_outline
from app.memory.recall.search import Query, Recall, Scope
from app.memory.summaries.lines import Line, lines_of
from app.memory.summaries.service import Recaps, pool_of
from app.messages.shapes import Message
from app.offload import run_sized
from app.storage.branch import Branch
from app.storage.history import History

_CACHE_BYTES = 8 * 1024 * 1024
_OPENING_INPUT_MESSAGES = 10
_CLOSING_INPUT_MESSAGES = 400
_WORK_PER_MESSAGE = 2000
_WORK_PER_LINE = 100

_LEAST_RECALL_TOKENS = 48
_WORK_PER_TOKEN = 8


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
    opening = plan.opening.node if plan.opening and plan.start_index else None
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


class Reminders:
    def __init__(self, history: History, embeddings: EmbeddingService) -> None:
        self._database = history.database
        self._summaries = SummaryNotes(history)
        self._recall = Recall(history, embeddings)

    def early_query(self, draft: Draft) -> Query | None:
        """If the request shows that it will need recall, its query is embedded while the history is read."""
        overflows = draft.fixed_tokens + draft.end_position > draft.budget
        wanted = (
            overflows and draft.branch.tip and draft.request.recall_tokens != 0 and draft.asks(draft.input)
        )
        return self._recall.begin(text) if wanted and (text := draft.query([])) else None

    async def notes_for(
        self, draft: Draft, plan: Plan, query: Query | str | None, muted: Collection[UUID]
    ) -> Notes:
        branch, limits, notes = draft.branch, plan.limits, Notes(plan.tokens_before)
        shortened = plan.shortened if limits.recall and draft.asks(plan.entries) else []
        if not (plan.leaves_out or shortened):
            return notes
        depth = plan.summarised.depth if plan.summarised else 0
        outline = await read_outline(self._database, branch, depth, rolling=bool(branch.policy.summary_model))
        if not plan.saw_everything:
            notes.history_tokens = round((draft.end_position - outline.hidden_tokens) * draft.family.margin)
        muted_depths = await self._depths_of(muted)
        tokens = limits.room - plan.tokens + plan.opener_tokens

        if plan.leaves_out:
            allowance = max(min(tokens, limits.summary), plan.opener_tokens)
            if notes.history_tokens < (branch.policy.summary_token_threshold or 0):
                notes.summary = summary_note([], allowance, draft.family)
            else:
                notes.summary = await self._summaries.before(plan, draft, outline, allowance, muted_depths)
        if notes.summary:
            tokens -= notes.summary.tokens
            if plan.summarised and not is_bare_marker(notes.summary):
                notes.summary_through_turn = plan.summarised.turn_number

        tokens = min(tokens, limits.recall)
        if tokens >= _LEAST_RECALL_TOKENS:
            scope = Scope(plan.start_on(branch), shortened, muted_depths)
            query = self._recall.begin(query) if isinstance(query, str) else query
            found = await self._recall.search(branch, outline, scope, query, tokens)
            host = plan.recall_host
            notes.recall, used = await run_sized(
                (tokens + (host.tokens if host else 0)) * _WORK_PER_TOKEN,
                partial(recall_note, found, plan.entries, host, tokens, draft.family),
            )
            notes.recalled_turn_ids = list(dict.fromkeys(passage.node.id for passage in used))
        return notes

    async def _depths_of(self, turn_ids: Collection[UUID]) -> list[int]:
        query = "SELECT depth FROM conversation_turns WHERE id = ANY($1) ORDER BY depth"
        return [row["depth"] for row in await self._database.fetch(query, list(turn_ids))] if turn_ids else []
