"""Fills what the window leaves of the budget with what it leaves out: a summary, and recalled excerpts."""

from collections.abc import Collection
from functools import partial
from uuid import UUID

from app.context.draft import Draft, Notes
from app.context.notes import is_bare_marker, recall_note, summary_note
from app.context.plan import Plan
from app.context.summaries import SummaryNotes
from app.embeddings.service import EmbeddingService
from app.history.reader import History
from app.memory.outline import read_outline
from app.memory.recall import Query, Recall, Scope
from app.offload import run_sized

_LEAST_RECALL_TOKENS = 48
_WORK_PER_TOKEN = 8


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
            notes.recalled_turn_ids = list(dict.fromkeys(passage.place.id for passage in used))
        return notes

    async def _depths_of(self, turn_ids: Collection[UUID]) -> list[int]:
        query = "SELECT depth FROM conversation_turns WHERE id = ANY($1) ORDER BY depth"
        return [row["depth"] for row in await self._database.fetch(query, list(turn_ids))] if turn_ids else []
