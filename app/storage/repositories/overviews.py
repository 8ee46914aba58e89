"""A session's own row: its totals, its policy and what is under way in it."""

from datetime import datetime
from typing import Any, NamedTuple, cast
from uuid import UUID

import asyncpg
from typing_extensions import TypedDict

from app.storage.database import Executor
from app.storage.paging import Paging
from app.storage.repositories.jobs import SESSION_KINDS
from app.storage.repositories.users import USER_IDS

# A forgotten head is no turn that a caller could name.
_OVERVIEW = f"""c.*, {USER_IDS} AS user_ids,
    (
        SELECT head.id FROM threads JOIN conversation_turns head ON head.id = threads.head_id
        WHERE threads.id = c.head_thread_id AND head.forget_id IS NULL
    ) AS visible_head_id, c.archived_at IS NOT NULL AS is_archived"""
_WITH_ACTIVITY = f"""
    SELECT {_OVERVIEW}, jobs.*,
        (
            SELECT id FROM conversation_turns
            WHERE conversation_id = c.id AND status = 'PROCESSING' AND lease_expires_at > now()
            ORDER BY thread_id = c.head_thread_id DESC, turn_number LIMIT 1
        ) AS open_turn_id,
        ARRAY(SELECT created_at FROM waiters WHERE conversation_id = c.id AND expires_at > now() ORDER BY id)
            AS waiting_since,
        (SELECT erase_at FROM forgets WHERE conversation_id = c.id AND NOT erased AND erase_at > now()
            ORDER BY id DESC LIMIT 1) AS undo_until
    FROM conversations c, LATERAL (
        SELECT count(*) - count(parked_at) AS pending_jobs, count(parked_at) AS parked_jobs
        FROM jobs WHERE target = c.id AND kind = ANY($2)
    ) jobs
    WHERE c.id = $1
"""
_TENANT_TOTALS = """
    SELECT count(*) AS sessions, coalesce(sum(turn_count), 0) AS turns,
        coalesce(sum(tokens), 0)::bigint AS tokens, coalesce(sum(cost_cents), 0) AS cost_cents,
        coalesce(sum(echoes), 0)::bigint AS echoes, coalesce(sum(replays), 0)::bigint AS replays,
        coalesce(sum(tokens_saved), 0)::bigint AS tokens_saved
    FROM conversations WHERE tenant = $1
"""


class Totals(TypedDict):
    tokens: int
    cost_cents: float
    echoes: int
    replays: int
    tokens_saved: int


class TenantTotals(Totals):
    sessions: int
    turns: int


class Overview(NamedTuple):
    id: int
    session_id: str
    user_ids: list[str]
    turn_count: int
    visible_head_id: UUID | None
    is_archived: bool
    created_at: datetime
    last_turn_at: datetime | None
    totals: Totals


class Activity(NamedTuple):
    open_turn_id: UUID | None
    waiting_since: list[datetime]
    pending_jobs: int
    parked_jobs: int
    undo_until: datetime | None


async def read_session(executor: Executor, conversation_id: int) -> tuple[Overview, Activity]:
    (row,) = await executor.fetch(_WITH_ACTIVITY, conversation_id, SESSION_KINDS)
    return _overview(row), Activity._make(row[name] for name in Activity._fields)


async def list_sessions(executor: Executor, tenant: str, paging: Paging, search: str) -> list[Overview]:
    rows = await executor.fetch(
        f"SELECT {_OVERVIEW} FROM conversations c"
        f" WHERE tenant = $1 AND strpos(lower(session_id), lower($3)) > 0 AND {paging.sql('c.id', '$2')}",
        tenant,
        paging.bound,
        search,
    )
    return [_overview(row) for row in rows]


async def tenant_totals(executor: Executor, tenant: str) -> TenantTotals:
    (row,) = await executor.fetch(_TENANT_TOTALS, tenant)
    return cast(TenantTotals, dict(row))


async def override_policy(executor: Executor, conversation_id: int, overrides: dict[str, Any]) -> None:
    await executor.execute(
        "UPDATE conversations SET policy = jsonb_strip_nulls(policy || $2) WHERE id = $1",
        conversation_id,
        overrides,
    )


def _overview(row: asyncpg.Record) -> Overview:
    values = dict(row, totals={name: row[name] for name in Totals.__annotations__})
    return Overview._make(values[name] for name in Overview._fields)
