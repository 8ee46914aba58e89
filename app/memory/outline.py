"""Which turns of a branch are hidden, and which stored summaries are valid for it."""

from dataclasses import dataclass
from typing import NamedTuple

from app.memory.branch_pages import STILL_THE_BRANCH, branch_arguments, on_branch_sql
from app.memory.errors import BranchMoved
from app.storage.branch import Branch
from app.storage.database import Executor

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


class Stored(NamedTuple):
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
    cover: tuple[Stored, ...]
    rolling: Stored | None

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
        tuple(Stored(*node) for node in row["cover"]),
        row["rolling"] and Stored(*row["rolling"]),
    )
