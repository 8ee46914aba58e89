"""Reads and grows a branch's stored summaries, and finds the lines from which a prompt's is chosen."""

from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial

from typing_extensions import TypedDict

from app.lru import Lru
from app.memory.branch_pages import page_sql, pages
from app.memory.errors import BranchMoved
from app.memory.outline import Outline, Stored, read_outline
from app.memory.summaries.lines import LINES_MEMO, Line, lines_of_turn, render, select
from app.memory.summaries.tree import Digest, Node, Tree
from app.messages import codec
from app.offload import run_sized
from app.storage.branch import Branch, Turn, TurnNode, node_of
from app.storage.database import Connection, Executor
from app.storage.history import History

_PAGE = page_sql()
_PAGE_TURNS = 100
_OPENING_TURNS = 4
_WORK_PER_BYTE = 8  # weighing sentences is that much slower than decoding them
_WORK_PER_LINE = 100

_MOST_STAND_IN_TURNS = 200
_CACHED_LINES = 8000


@dataclass(frozen=True)
class Feed:
    executor: Executor
    branch: Branch
    outline: Outline
    read_turns: Callable[[Sequence[TurnNode]], Awaitable[list[Turn]]]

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
            nodes = [node_of(row) for row in rows]
            visible = await self.read_turns([node for node in nodes if node.depth not in ignored])
            turns = {turn.node.id: turn for turn in visible}
            for node in nodes:
                await tree.add_turn(node, turns.get(node.id))


async def extract(tokens: int, earlier: Sequence[Digest], turns: Sequence[Turn], _depth: int) -> Digest:
    """The extractive summariser. Bind `tokens` to get a `Summarize`."""
    lines = await pool_of(earlier, turns)
    return Digest(await run_sized(len(lines) * _WORK_PER_LINE, partial(select, lines, tokens)))


async def pool_of(earlier: Sequence[Digest], turns: Sequence[Turn]) -> list[Line]:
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
    row = outline.rolling and await history.database.fetchrow(
        "SELECT s.data, t.turn_number FROM summaries s JOIN conversation_turns t ON t.id = s.end_turn_id"
        " WHERE s.id = $1",
        outline.rolling.id,
    )
    return {"text": text_of_digest(_decode(row["data"])), "through_turn": row["turn_number"]} if row else None


def text_of_digest(digest: Digest) -> str:
    return render(digest.lines) if digest.text is None else digest.text


async def load_nodes(executor: Executor, wanted: Sequence[Stored]) -> list[Node]:
    """In order. One that was discarded meanwhile is left out, which leaves a gap."""
    if not wanted:
        return []
    rows = await executor.fetch(
        "SELECT after_depth, end_depth, end_turn_id, messages_through, rank, data FROM summaries"
        " WHERE id = ANY($1) ORDER BY end_depth",
        [stored.id for stored in wanted],
    )
    return [
        Node(after, end, turn, count, rank, _decode(data)) for after, end, turn, count, rank, data in rows
    ]


async def save_node(connection: Connection, branch: Branch, outline: Outline, node: Node) -> None:
    await connection.execute(
        "INSERT INTO summaries (conversation_id, thread_id, after_depth, end_depth, end_turn_id,"
        " ignored_depths, messages_through, rank, model, data)"
        " VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)",
        branch.conversation_id,
        branch.thread_id,
        node.after_depth,
        node.end_depth,
        node.end_turn_id,
        outline.ignored_between(node.after_depth, node.end_depth),
        node.messages_through,
        node.rank,
        None if node.digest.text is None else branch.policy.summary_model,
        codec.encode(node.digest),
    )


def _decode(data: bytes) -> Digest:
    lines, text = codec.decode(data)
    return Digest([Line(*line) for line in lines], text)


class SummaryReader:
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
        key = tokens, *((turn.node.id, turn.node.revision) for turn in turns)
        if (leaf := self._leaves.get(key)) is None:
            leaf = await extract(tokens, earlier, turns, depth)
            self._leaves.put(key, leaf)
        return leaf
