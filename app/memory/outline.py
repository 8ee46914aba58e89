"""Which turns of a branch are hidden, and which stored summaries are valid for it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from app.history.branch import Branch, visible_turns_sql
from app.memory.discard import EPOCH_SQL
from app.storage.database import Executor


def on_branch_sql(table: str) -> str:
    """Holds for a turn on the branch of `Branch.sql_arguments`, hidden or not."""
    return (
        f"({table}.conversation_id = $1 AND {table}.on_path AND {table}.depth <= $2 OR {table}.id = ANY($3))"
    )


def branch_turns_sql(columns: str, join: str = "") -> str:
    """Up to $6 of the branch's turns, hidden or not, from after depth $4 through $5, oldest first."""
    select = f"SELECT {columns} FROM conversation_turns t {join} WHERE t.depth > $4 AND t.depth <= $5"
    first = "ORDER BY depth LIMIT $6"
    return (
        f"({select} AND t.conversation_id = $1 AND t.on_path AND t.depth <= $2 {first}) UNION ALL "
        f"({select} AND t.id = ANY($3::uuid[]) AND cardinality($3::uuid[]) > 0 {first}) {first}"
    )


_FIRST_REMEMBERED = visible_turns_sql("t.depth", order_and_limit="ORDER BY depth LIMIT 1")
_VALID = f"""
    s.conversation_id = $1 AND s.end_depth <= $6
    AND (SELECT {on_branch_sql("e")} FROM conversation_turns e WHERE e.id = s.end_turn_id)
    AND s.ignored_depths = ARRAY(
        SELECT depth FROM ignored WHERE depth > s.after_depth AND depth <= s.end_depth ORDER BY depth
    )
"""
# Each step takes the longest valid node that starts where the last one ended, or else the next after a gap.
_OUTLINE = f"""
    WITH RECURSIVE
    ignored AS MATERIALIZED (
        SELECT i.depth FROM unnest($5::uuid[]) AS wanted (id) JOIN conversation_turns i USING (id)
        WHERE {on_branch_sql("i")}
    ),
    floor AS MATERIALIZED (SELECT coalesce(({_FIRST_REMEMBERED}) - 1, $6) AS depth),
    cover (id, after_depth, end_depth) AS (
        SELECT NULL::bigint, 0, depth FROM floor
        UNION ALL
        SELECT next.* FROM cover, LATERAL (
            SELECT s.id, s.after_depth, s.end_depth FROM summaries s
            WHERE s.rank IS NOT NULL AND s.after_depth >= cover.end_depth AND s.after_depth < $6 AND {_VALID}
            ORDER BY s.after_depth, s.end_depth DESC LIMIT 1
        ) next
    )
    SELECT {EPOCH_SQL} AS epoch, floor.depth AS floor,
        ARRAY(SELECT depth FROM ignored ORDER BY depth) AS ignored,
        ARRAY(SELECT ARRAY[id, after_depth, end_depth] FROM cover WHERE id IS NOT NULL ORDER BY end_depth) AS cover,
        (
            SELECT ARRAY[s.id, s.after_depth, s.end_depth] FROM summaries s
            WHERE $7 AND s.rank IS NULL AND s.after_depth = floor.depth AND s.end_depth > floor.depth AND {_VALID}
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
    cover: tuple[Stored, ...]
    rolling: Stored | None

    def ignored_between(self, after_depth: int, end_depth: int) -> list[int]:
        return [depth for depth in self.ignored if after_depth < depth <= end_depth]


async def read_outline(executor: Executor, branch: Branch, through_depth: int, *, rolling: bool) -> Outline:
    """`cover` holds the fewest tree nodes that lead to `through_depth`. It has gaps while the workers lag."""
    [row] = await executor.fetch(
        _OUTLINE, *with_ignored_turns(branch).sql_arguments, tuple(branch.ignored), through_depth, rolling
    )
    return Outline(
        row["epoch"],
        row["floor"],
        tuple(row["ignored"]),
        tuple(Stored(*node) for node in row["cover"]),
        row["rolling"] and Stored(*row["rolling"]),
    )


def with_ignored_turns(branch: Branch) -> Branch:
    return replace(branch, ignored=frozenset()) if branch.ignored else branch
