"""The job that keeps each thread's summary tree and its rolling summary up to date."""

from collections.abc import Sequence
from functools import partial

import structlog

from app.history.branch import Branch, Place, Turn
from app.history.reader import History
from app.jobs.queue import Job, JobKind
from app.llm.client import Upstream
from app.memory.changes import changes_since, note_progress
from app.memory.discard import unless_erased
from app.memory.growth import Feed, extract
from app.memory.model_summaries import ask_model
from app.memory.outline import Outline, read_outline
from app.memory.pages import turns_in_passing
from app.memory.summaries import load_nodes, save_node, text_of_digest
from app.memory.tree import Digest, Node, Summarize, Tree
from app.messages.tokens import count_text

_CAUGHT_UP_ROLLING_SUMMARIES = 8

_log = structlog.get_logger()


class Summarizer:
    def __init__(self, history: History, upstream: Upstream) -> None:
        self._history = history
        self._database = history.database
        self._upstream = upstream

    async def run(self, job: Job) -> None:
        forced = job.kind == JobKind.SUMMARIZE_NOW
        changes = await changes_since(self._database, job.target, "summarized_version", in_all=forced)
        for thread_id in changes.thread_ids:
            session = await self._history.session(changes.ref, thread=thread_id)
            branch = session.branch
            outline = await read_outline(self._database, branch, branch.depth, rolling=True)
            # A call for a title, say, is not worth a summary of its own.
            is_forced = forced and (branch.depth > 1 or thread_id == session.head_thread_id)
            for end in await self._ends_due(branch, outline, is_forced):
                await self._summarize_through(branch, end, outline.epoch)
        await note_progress(self._database, job.target, "summarized_version", changes.version)

    async def _ends_due(self, branch: Branch, outline: Outline, forced: bool) -> list[Place]:
        policy, tip = branch.policy, branch.tip
        last = outline.rolling.end_depth if outline.rolling else outline.floor
        if tip is None or not (forced or await self._is_long_enough(branch, tip)):
            return []
        newest = await self._history.places(
            branch, limit=2 * policy.keep_recent_messages + 1, newest_first=True
        )
        recent_from = tip.messages_through - policy.keep_recent_messages
        older = [place for place in newest if place.messages_through <= recent_from]
        end = older[0] if older else newest[0] if forced and newest else None
        step = 0 if forced else policy.summary_every_turns if outline.rolling else 1
        if end is None or end.depth - last < step:
            return []
        if policy.summary_model is None:
            return [end]
        # A prompt uses the model's summary that ends before its window, so a backlog gets those too.
        every = policy.summary_every_turns
        skipped = await self._history.places(
            branch,
            limit=every * _CAUGHT_UP_ROLLING_SUMMARIES,
            newest_first=True,
            after_depth=last + every - 1,
            through_depth=end.depth - every,
        )
        return [*reversed(skipped[::every]), end]

    async def _is_long_enough(self, branch: Branch, tip: Place) -> bool:
        policy = branch.policy
        for first in await self._history.turns(await self._history.places(branch, limit=1)):
            if policy.summary_token_threshold is not None:
                tokens = tip.tokens_through - first.place.tokens_through + first.place.tokens
                return tokens >= policy.summary_token_threshold
            messages = tip.messages_through - first.place.messages_through + len(first.messages)
            return messages > policy.summary_min_messages
        return False

    async def _summarize_through(self, branch: Branch, end: Place, epoch: int) -> None:
        outline = await read_outline(self._database, branch, end.depth, rolling=True)
        summarize = self._summarizer_for(branch)

        async def save(node: Node) -> None:
            async with unless_erased(self._database, branch.conversation_id, epoch) as connection:
                await save_node(connection, branch, outline, node)
                if node.rank is None and outline.rolling:
                    # Of the older rolling summaries, prompts use only a model's.
                    await connection.execute(
                        "DELETE FROM summaries WHERE id = $1 AND (model IS NULL OR end_depth = $2)",
                        outline.rolling.id,
                        end.depth,
                    )

        tree = Tree(outline.floor, branch.policy.summary_chunk_messages, summarize, save)
        feed = Feed(self._database, branch, outline, partial(turns_in_passing, self._history))
        await feed.into(tree, await load_nodes(self._database, outline.cover), end.depth)
        if outline.floor < end.depth:
            digest = await summarize([node.digest for node in tree.cover], tree.open_turns, end.depth)
            await save(Node(outline.floor, end.depth, end.id, end.messages_through, None, digest))

    def _summarizer_for(self, branch: Branch) -> Summarize:
        model, tokens = branch.policy.summary_model, branch.policy.summary_target_tokens
        summarize = partial(ask_model, self._upstream, model, tokens) if model else partial(extract, tokens)

        async def logged(earlier: Sequence[Digest], turns: Sequence[Turn], depth: int) -> Digest:
            digest = await summarize(earlier, turns, depth)
            before = sum(turn.place.tokens for turn in turns)
            _log.info(
                "summary_made",
                conversation_id=branch.conversation_id,
                summarizer=model or "extractive",
                through_depth=depth,
                tokens_before=before + sum(count_text(text_of_digest(part)) for part in earlier),
                tokens_after=count_text(text_of_digest(digest)),
            )
            return digest

        return logged
