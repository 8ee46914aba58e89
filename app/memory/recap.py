"""The lines from which a prompt's summary is chosen."""

from collections.abc import Hashable, Sequence
from functools import partial

from app.history.branch import Branch, Turn
from app.history.reader import History
from app.lru import Lru
from app.memory.growth import Feed, extract, pool_of
from app.memory.lines import Line
from app.memory.outline import Outline
from app.memory.summaries import load_nodes
from app.memory.tree import Digest, Tree

_MOST_STAND_IN_TURNS = 200
_CACHED_LINES = 8000


class Recaps:
    def __init__(self, history: History) -> None:
        self._history = history
        self._leaves: Lru[Hashable, Digest] = Lru(_CACHED_LINES, lambda leaf: 2 + len(leaf.lines))

    async def lines_through(self, branch: Branch, outline: Outline, depth: int) -> list[Line]:
        """Where the workers lag, it grows the nodes that they would, so their arrival changes no prompt."""
        history, policy = self._history, branch.policy
        stored = outline.cover
        if outline.rolling and all(node.end_depth <= outline.rolling.end_depth for node in stored):
            stored = (outline.rolling,)
        summarize = partial(self._stand_in, policy.summary_target_tokens)
        tree = Tree(outline.floor, policy.summary_chunk_messages, summarize)
        nodes = await load_nodes(history.database, stored)
        feed = Feed(history.database, branch, outline, history.turns)
        await feed.into(tree, nodes, depth, _MOST_STAND_IN_TURNS)
        return await pool_of([node.digest for node in tree.cover], tree.open_turns)

    async def _stand_in(
        self, tokens: int, earlier: Sequence[Digest], turns: Sequence[Turn], depth: int
    ) -> Digest:
        """Leaves are most of the work, and a session's next prompts need the same ones again."""
        if earlier:
            return await extract(tokens, earlier, turns, depth)
        key = tokens, *((turn.place.id, turn.place.revision) for turn in turns)
        if (leaf := self._leaves.get(key)) is None:
            leaf = await extract(tokens, earlier, turns, depth)
            self._leaves.put(key, leaf)
        return leaf
