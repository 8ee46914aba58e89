"""The lines from which a prompt's summary is chosen."""

from functools import partial

from app.history.branch import Branch
from app.history.reader import History
from app.memory.growth import Feed, extract, pool_of
from app.memory.lines import Line
from app.memory.outline import Outline
from app.memory.summaries import load_nodes
from app.memory.tree import Tree

_MOST_STAND_IN_TURNS = 200


async def lines_through(history: History, branch: Branch, outline: Outline, depth: int) -> list[Line]:
    """Where the workers lag, it grows the nodes that they would, so their arrival changes no prompt."""
    policy = branch.policy
    stored = outline.cover
    if outline.rolling and all(node.end_depth <= outline.rolling.end_depth for node in stored):
        stored = (outline.rolling,)
    tree = Tree(outline.floor, policy.summary_chunk_messages, partial(extract, policy.summary_target_tokens))
    nodes = await load_nodes(history.database, stored)
    await Feed(history.database, branch, outline, history.turns).into(
        tree, nodes, depth, _MOST_STAND_IN_TURNS
    )
    return await pool_of([node.digest for node in tree.cover], tree.open_turns)
