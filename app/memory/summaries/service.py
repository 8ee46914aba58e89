"""Reads and grows a branch's stored summaries, and finds the lines from which a prompt's is chosen."""

from collections.abc import Awaitable, Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from cachetools import LRUCache
from typing_extensions import TypedDict

from app.memory.summaries.lines import LINES_MEMO, Line, lines_of_turn, render, select
from app.memory.summaries.tree import Digest, Node, Tree
from app.messages import codec
from app.offload import run_sized
from app.storage.branch import Branch, Turn, TurnNode
from app.storage.database import Executor
from app.storage.history import History
from app.storage.repositories.recall import BranchMoved, pages
from app.storage.repositories.summaries import (
    Outline,
    SummaryRef,
    SummaryRow,
    load_summaries,
    read_outline,
    save_summary,
    summary_with_turn_number,
)
from app.text_caches import holds_text

_PAGE_TURNS = 100
_OPENING_TURNS = 4
_WORK_PER_BYTE = 8  # weighing sentences is that much slower than decoding them
_WORK_PER_LINE = 100

_MOST_STAND_IN_TURNS = 200
_CACHED_LINES = 8000


@dataclass(frozen=True)
class TreeLoader:
    """Grows a tree from stored nodes, and from the turns in the gaps between them."""

    executor: Executor
    branch: Branch
    outline: Outline
    read_turns: Callable[[Sequence[TurnNode]], Awaitable[list[Turn]]]

    async def fill(
        self, tree: Tree, stored: Sequence[SummaryRef], through_depth: int, most_turns: int | None = None
    ) -> None:
        """With `most_turns`, a longer gap gives only its opening and its end."""
        depth = self.outline.floor
        for row in await load_summaries(self.executor, stored):
            await self._gap(tree, depth, row.after_depth, most_turns)
            await tree.add_node(Node(*row[:-1], _decode(row.data)))
            depth = row.end_depth
        await self._gap(tree, depth, through_depth, most_turns)

    async def _gap(self, tree: Tree, after: int, through: int, most_turns: int | None) -> None:
        if most_turns is not None and through - after > most_turns + _OPENING_TURNS:
            await self._turns(tree, after, after + _OPENING_TURNS)
            after = through - most_turns
            await tree.skip_to(after)
        await self._turns(tree, after, through)

    async def _turns(self, tree: Tree, after: int, through: int) -> None:
        ignored = set(self.outline.ignored_between(after, through))
        async for rows in pages(self.executor, self.branch, after, through, _PAGE_TURNS):
            nodes = [row.node for row in rows]
            visible = await self.read_turns([node for node in nodes if node.depth not in ignored])
            turns = {turn.node.id: turn for turn in visible}
            for node in nodes:
                await tree.add_turn(node, turns.get(node.id))


async def extract(tokens: int, earlier: Sequence[Digest], turns: Sequence[Turn], _depth: int) -> Digest:
    """The extractive summariser. Bind `tokens` to get a `Summarize`."""
    lines = await candidate_lines(earlier, turns)
    return Digest(await run_sized(len(lines) * _WORK_PER_LINE, partial(select, lines, tokens)))


async def candidate_lines(earlier: Sequence[Digest], turns: Sequence[Turn]) -> list[Line]:
    unread = sum(turn.body.size for turn in turns if not turn.body.knows(LINES_MEMO))
    new = await run_sized(unread * _WORK_PER_BYTE, lambda: [lines_of_turn(turn) for turn in turns])
    return [line for lines in (*(digest.lines for digest in earlier), *new) for line in lines]


class SummaryJson(TypedDict):
    text: str
    through_turn: int


async def current_summary(history: History, branch: Branch) -> SummaryJson | None:
    """The branch's newest rolling summary that covers no hidden text."""
    try:
        outline = await read_outline(history.database, branch, branch.depth, rolling=True)
    except BranchMoved:
        return None
    found = await summary_with_turn_number(history.database, outline.rolling.id) if outline.rolling else None
    return {"text": text_of_digest(_decode(found[0])), "through_turn": found[1]} if found else None


def text_of_digest(digest: Digest) -> str:
    return render(digest.lines) if digest.text is None else digest.text


async def save_node(executor: Executor, branch: Branch, outline: Outline, node: Node) -> None:
    data = codec.encode(node.digest)
    row = SummaryRow(
        node.after_depth, node.end_depth, node.end_turn_id, node.messages_through, node.rank, data
    )
    model = None if node.digest.text is None else branch.policy.summary_model
    await save_summary(executor, branch, outline, row, model)


def _decode(data: bytes) -> Digest:
    lines, text = codec.decode(data)
    return Digest([Line(*line) for line in lines], text)


class SummaryReader:
    def __init__(self, history: History) -> None:
        self._history = history
        self._leaves: LRUCache[Hashable, Digest] = holds_text(
            LRUCache(_CACHED_LINES, lambda leaf: 2 + len(leaf.lines))
        )

    async def lines_through(self, branch: Branch, outline: Outline, depth: int) -> list[Line]:
        """Where the workers lag, it grows the nodes that they would, so their arrival changes no prompt."""
        history, policy = self._history, branch.policy
        stored = outline.cover
        if outline.rolling and all(node.end_depth <= outline.rolling.end_depth for node in stored):
            stored = (outline.rolling,)
        summarize = partial(self._stand_in, policy.summary_target_tokens)
        tree = Tree(outline.floor, policy.summary_chunk_messages, summarize)
        loader = TreeLoader(history.database, branch, outline, history.turns)
        await loader.fill(tree, stored, depth, _MOST_STAND_IN_TURNS)
        return await candidate_lines([node.digest for node in tree.cover], tree.open_turns)

    async def _stand_in(
        self, tokens: int, earlier: Sequence[Digest], turns: Sequence[Turn], depth: int
    ) -> Digest:
        """Leaves are most of the work, and a session's next prompts need the same ones again."""
        if earlier:
            return await extract(tokens, earlier, turns, depth)
        key = tokens, *((turn.node.id, turn.node.revision) for turn in turns)
        if (leaf := self._leaves.get(key)) is None:
            leaf = await extract(tokens, earlier, turns, depth)
            with suppress(ValueError):  # larger than the whole cache
                self._leaves[key] = leaf
        return leaf
