"""Feeds a branch into a summary tree: stored nodes where there are any, and turns in between."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial

from app.history.branch import Branch, Place, Turn, place_of
from app.memory.extractive import select
from app.memory.lines import LINES_MEMO, Line, lines_of_turn
from app.memory.outline import Outline
from app.memory.pages import page_sql, pages
from app.memory.tree import Digest, Node, Tree
from app.offload import run_sized
from app.storage.database import Executor

_PAGE = page_sql()
_PAGE_TURNS = 100
_OPENING_TURNS = 4
_WORK_PER_BYTE = 8  # weighing sentences is that much slower than decoding them
_WORK_PER_LINE = 100


@dataclass(frozen=True)
class Feed:
    executor: Executor
    branch: Branch
    outline: Outline
    read_turns: Callable[[Sequence[Place]], Awaitable[list[Turn]]]

    async def into(
        self, tree: Tree, nodes: Sequence[Node], through_depth: int, most_turns: int | None = None
    ) -> None:
        """With `most_turns`, a longer gap gives only its opening and its end."""
        depth = self.outline.floor
        for node in nodes:
            await self._gap(tree, depth, node.after_depth, most_turns)
            await tree.add_node(node)
            depth = node.end_depth
        await self._gap(tree, depth, through_depth, most_turns)

    async def _gap(self, tree: Tree, after: int, through: int, most_turns: int | None) -> None:
        if most_turns is not None and through - after > most_turns + _OPENING_TURNS:
            await self._turns(tree, after, after + _OPENING_TURNS)
            after = through - most_turns
            await tree.skip_to(after)
        await self._turns(tree, after, through)

    async def _turns(self, tree: Tree, after: int, through: int) -> None:
        ignored = set(self.outline.ignored_between(after, through))
        async for rows in pages(self.executor, self.branch, _PAGE, after, through, _PAGE_TURNS):
            places = [place_of(row) for row in rows]
            visible = await self.read_turns([place for place in places if place.depth not in ignored])
            turns = {turn.place.id: turn for turn in visible}
            for place in places:
                await tree.add_turn(place, turns.get(place.id))


async def extract(tokens: int, earlier: Sequence[Digest], turns: Sequence[Turn], _depth: int) -> Digest:
    """The extractive summariser. Bind `tokens` to get a `Summarize`."""
    lines = await pool_of(earlier, turns)
    return Digest(await run_sized(len(lines) * _WORK_PER_LINE, partial(select, lines, tokens)))


async def pool_of(earlier: Sequence[Digest], turns: Sequence[Turn]) -> list[Line]:
    unread = sum(turn.body.size for turn in turns if not turn.body.knows(LINES_MEMO))
    new = await run_sized(unread * _WORK_PER_BYTE, lambda: [lines_of_turn(turn) for turn in turns])
    return [line for lines in (*(digest.lines for digest in earlier), *new) for line in lines]
