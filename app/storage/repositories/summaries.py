"""Stored summaries, and which of them are valid for a branch, given the turns that it hides."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from uuid import UUID

from app.storage.branch import Branch
from app.storage.database import Executor
from app.storage.repositories.recall import STILL_THE_BRANCH, BranchMoved, branch_arguments, on_branch_sql

_FIRST_REMEMBERED = """
    SELECT depth, tokens_through - tokens AS tokens_before FROM ((
        SELECT depth, tokens_through, tokens FROM conversation_turns
        WHERE thread_id = $1 AND on_path AND forget_id IS NULL AND depth <= $2 ORDER BY depth LIMIT 1
    ) UNION ALL (
        SELECT depth, tokens_through, tokens FROM conversation_turns WHERE id = ANY($3) AND forget_id IS NULL
    )) remembered ORDER BY depth LIMIT 1
"""
_VALID = f"""
    s.conversation_id = $8 AND s.thread_id = $1 AND s.end_depth <= $6
    AND (SELECT {on_branch_sql("e")} FROM conversation_turns e WHERE e.id = s.end_turn_id)
    AND s.ignored_depths = ARRAY(
        SELECT depth FROM ignored WHERE depth > s.after_depth AND depth <= s.end_depth ORDER BY depth
    )
"""
# Each step takes the longest valid node that starts where the last one ended, or else the next after a gap.
_OUTLINE = f"""
    WITH RECURSIVE
    ignored AS MATERIALIZED (
        SELECT i.depth, i.tokens FROM unnest($5::uuid[]) AS wanted (id) JOIN conversation_turns i USING (id)
        WHERE {on_branch_sql("i")}
    ),
    floor AS MATERIALIZED (
        SELECT coalesce(min(depth) - 1, $6) AS depth, coalesce(min(tokens_before), 0) AS tokens
        FROM ({_FIRST_REMEMBERED}) first
    ),
    cover (id, after_depth, end_depth) AS (
        SELECT NULL::bigint, 0, depth FROM floor
        UNION ALL
        SELECT next.* FROM cover, LATERAL (
            SELECT s.id, s.after_depth, s.end_depth FROM summaries s
            WHERE s.rank IS NOT NULL AND s.after_depth >= cover.end_depth AND s.after_depth < $6 AND {_VALID}
            ORDER BY s.after_depth, s.end_depth DESC LIMIT 1
        ) next
    )
    SELECT coalesce((SELECT epoch FROM memory_states WHERE conversation_id = $8), 0) AS epoch,
        floor.depth AS floor, {STILL_THE_BRANCH} AS stands,
        ARRAY(SELECT depth FROM ignored ORDER BY depth) AS ignored,
        floor.tokens + (SELECT coalesce(sum(tokens), 0) FROM ignored WHERE depth > floor.depth) AS hidden,
        ARRAY(
            SELECT ARRAY[id, after_depth, end_depth] FROM cover WHERE id IS NOT NULL ORDER BY end_depth
        ) AS cover,
        (
            SELECT ARRAY[s.id, s.after_depth, s.end_depth] FROM summaries s
            WHERE $7 AND s.rank IS NULL AND s.after_depth = floor.depth AND s.end_depth > floor.depth
                AND {_VALID}
            ORDER BY s.end_depth DESC, s.id DESC LIMIT 1
        ) AS rolling
    FROM floor
"""
# A turn whose row is gone already has no depth to look up, so then every summary goes.
_SUMMARIES_OVER = """
    WITH gone AS (
        SELECT thread_id, count(*), min(depth), max(depth) FROM conversation_turns
        WHERE id = ANY($2) AND conversation_id = $1 GROUP BY thread_id
    )
    DELETE FROM summaries s WHERE conversation_id = $1 AND (
        (SELECT coalesce(sum(count), 0) FROM gone) < cardinality($2::uuid[])
        OR EXISTS (SELECT FROM gone WHERE thread_id = s.thread_id AND end_depth >= min AND after_depth < max)
    )
"""


class SummaryRow(NamedTuple):
    """A rolling summary has no `rank`."""

    after_depth: int
    end_depth: int
    end_turn_id: UUID
    messages_through: int
    rank: int | None
    data: bytes


class SummaryRef(NamedTuple):
    """A row of `summaries`, without its text."""

    id: int
    after_depth: int
    end_depth: int


@dataclass(frozen=True, slots=True)
class Outline:
    """A forget hides the start of a branch, so one depth, `floor`, tells what is forgotten."""

    epoch: int
    floor: int
    ignored: tuple[int, ...]
    hidden_tokens: int
    cover: tuple[SummaryRef, ...]
    rolling: SummaryRef | None

    def ignored_between(self, after_depth: int, end_depth: int) -> list[int]:
        return [depth for depth in self.ignored if after_depth < depth <= end_depth]


async def read_outline(executor: Executor, branch: Branch, through_depth: int, *, rolling: bool) -> Outline:
    """`cover` holds the fewest tree nodes that lead to `through_depth`. It has gaps while the workers lag."""
    [row] = await executor.fetch(
        _OUTLINE,
        *branch_arguments(branch),
        tuple(branch.ignored),
        through_depth,
        rolling,
        branch.conversation_id,
    )
    if not row["stands"]:
        raise BranchMoved
    return Outline(
        row["epoch"],
        row["floor"],
        tuple(row["ignored"]),
        row["hidden"],
        tuple(SummaryRef(*node) for node in row["cover"]),
        row["rolling"] and SummaryRef(*row["rolling"]),
    )


async def load_summaries(executor: Executor, wanted: Sequence[SummaryRef]) -> list[SummaryRow]:
    """In order. One that was discarded meanwhile is left out, which leaves a gap."""
    query = f"SELECT {', '.join(SummaryRow._fields)} FROM summaries WHERE id = ANY($1) ORDER BY end_depth"
    rows = await executor.fetch(query, [ref.id for ref in wanted]) if wanted else []
    return [SummaryRow(*row) for row in rows]


async def summary_with_turn_number(executor: Executor, summary_id: int) -> tuple[bytes, int] | None:
    query = """
        SELECT s.data, t.turn_number FROM summaries s JOIN conversation_turns t ON t.id = s.end_turn_id
        WHERE s.id = $1
    """
    row = await executor.fetchrow(query, summary_id)
    return (row["data"], row["turn_number"]) if row else None


async def save_summary(
    executor: Executor, branch: Branch, outline: Outline, row: SummaryRow, model: str | None
) -> None:
    """A rolling summary replaces the outline's, unless a model wrote that one: prompts still use those."""
    query = f"""
        INSERT INTO summaries (conversation_id, thread_id, ignored_depths, model, {", ".join(row._fields)})
        VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)
    """
    ignored = outline.ignored_between(row.after_depth, row.end_depth)
    await executor.execute(query, branch.conversation_id, branch.thread_id, ignored, model, *row)
    if row.rank is None and outline.rolling:
        query = "DELETE FROM summaries WHERE id = $1 AND (model IS NULL OR end_depth = $2)"
        await executor.execute(query, outline.rolling.id, row.end_depth)


async def delete_summaries(executor: Executor, conversation_id: int, over: Collection[UUID] | None) -> None:
    """Those that cover one of these turns, or with `None` all."""
    if over is None:
        await executor.execute("DELETE FROM summaries WHERE conversation_id = $1", conversation_id)
    else:
        await executor.execute(_SUMMARIES_OVER, conversation_id, list(set(over)))
