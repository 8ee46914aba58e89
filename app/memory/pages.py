"""Reads long stretches of a branch, hidden turns included, and notices when the head leaves it."""

from collections.abc import AsyncIterator, Sequence
from typing import Any

import asyncpg

from app.history.branch import Branch, Place, Turn, place_columns
from app.history.reader import History
from app.memory.errors import BranchMoved
from app.storage.database import Executor

# These fragments take `branch_arguments` as $1 to $4.
STILL_THE_BRANCH = """($2 = 0 OR EXISTS (
    SELECT FROM conversation_turns WHERE on_path AND id = coalesce(
        (SELECT parent_id FROM conversation_turns WHERE id = ($3::uuid[])[cardinality($3::uuid[])]), $4
    )
))"""


def on_branch_sql(table: str) -> str:
    return f"({table}.thread_id = $1 AND {table}.on_path AND {table}.depth <= $2 OR {table}.id = ANY($3))"


def branch_arguments(branch: Branch) -> tuple[Any, ...]:
    return branch.thread_id, branch.shared_depth, branch.side_ids, branch.tip_id


def page_sql(index_columns: str = "") -> str:
    """Each row starts with a `Place`. `index_columns` adds columns of `indexed_turns`."""
    first = "ORDER BY depth LIMIT $7"
    select = f"SELECT {place_columns('t')} FROM conversation_turns t WHERE t.depth > $5 AND t.depth <= $6"
    index = index_columns and f"{index_columns} FROM indexed_turns WHERE turn_id = page.id LIMIT 1"
    return f"""
        SELECT page.*, indexed.*, stands FROM (SELECT {STILL_THE_BRANCH}) AS branch (stands)
        LEFT JOIN (
            ({select} AND t.thread_id = $1 AND t.on_path AND t.depth <= $2 {first}) UNION ALL
            ({select} AND t.id = ANY($3) AND cardinality($3) > 0 {first}) {first}
        ) page ON true
        LEFT JOIN LATERAL (SELECT {index}) indexed ON true
        ORDER BY depth
    """


async def pages(
    executor: Executor, branch: Branch, query: str, after_depth: int, through_depth: int, size: int
) -> AsyncIterator[list[asyncpg.Record]]:
    """`query` comes from `page_sql`. Oldest first."""
    while after_depth < through_depth:
        rows = await executor.fetch(query, *branch_arguments(branch), after_depth, through_depth, size)
        if not rows[0]["stands"]:
            raise BranchMoved
        if rows[0]["id"] is None:
            return
        yield rows
        after_depth = rows[-1]["depth"]


async def turns_in_passing(history: History, places: Sequence[Place]) -> list[Turn]:
    """For text that is read once, and should not push live sessions out of the cache."""
    return await History(history.database, history.defaults).turns(places)
