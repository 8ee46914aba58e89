"""Sessions as callers see them: their state, their totals and their policy."""

from typing import Any

import asyncpg
from pydantic import ValidationError
from typing_extensions import TypedDict

from app.errors import InvalidRequest, describe_invalid
from app.memory.summaries.service import SummaryJson, current_summary
from app.policy import Policy
from app.storage.database import Connection
from app.storage.history import History
from app.storage.paging import Page, Paging
from app.storage.repositories.jobs import AFTER_A_CHANGE, SESSION_KINDS, enqueue
from app.storage.repositories.sessions import Session, SessionRef
from app.turns.reading import timestamp


class Totals(TypedDict):
    tokens: int
    cost_cents: float
    echoes: int
    replays: int
    tokens_saved: int


class TenantTotals(Totals):
    sessions: int
    turns: int


class SessionItem(TypedDict):
    session_id: str
    turn_count: int
    head_id: str | None
    archived: bool
    totals: Totals
    created_at: str
    last_turn_at: str | None


class Waiting(TypedDict):
    status: str
    since: str


class SessionJson(SessionItem):
    version: int
    open_turn_id: str | None
    waiting: list[Waiting]
    pending_jobs: int
    parked_jobs: int
    summary: SummaryJson | None
    policy: dict[str, Any]
    undo_until: str | None


# A forgotten head is no turn that a caller could name.
_ITEM_COLUMNS = """c.*,
    (
        SELECT head.id FROM threads JOIN conversation_turns head ON head.id = threads.head_id
        WHERE threads.id = c.head_thread_id AND head.forget_id IS NULL
    ) AS visible_head_id"""
_SESSION = f"""
    SELECT {_ITEM_COLUMNS}, jobs.*,
        (
            SELECT id FROM conversation_turns
            WHERE conversation_id = c.id AND status = 'PROCESSING' AND lease_expires_at > now()
            ORDER BY thread_id = c.head_thread_id DESC, turn_number LIMIT 1
        ) AS open_turn_id,
        ARRAY(SELECT created_at FROM waiters WHERE conversation_id = c.id AND expires_at > now() ORDER BY id)
            AS waiting,
        (SELECT erase_at FROM forgets WHERE conversation_id = c.id AND NOT erased AND erase_at > now()
            ORDER BY id DESC LIMIT 1) AS undo_until
    FROM conversations c, LATERAL (
        SELECT count(*) - count(parked_at) AS pending_jobs, count(parked_at) AS parked_jobs
        FROM jobs WHERE target = c.id AND kind = ANY($2)
    ) jobs
    WHERE c.id = $1
"""


async def get_session(history: History, ref: SessionRef) -> SessionJson:
    session = await history.session(ref)
    session.require_saved()
    (row,) = await history.database.fetch(_SESSION, session.id, SESSION_KINDS)
    return {
        **_item(row),
        "version": session.version,
        "open_turn_id": str(row["open_turn_id"]) if row["open_turn_id"] else None,
        "waiting": [{"status": "PENDING", "since": timestamp(since)} for since in row["waiting"]],
        "pending_jobs": row["pending_jobs"],
        "parked_jobs": row["parked_jobs"],
        "summary": await current_summary(history, session.branch),
        "policy": session.policy.model_dump(),
        "undo_until": timestamp(row["undo_until"]) if row["undo_until"] else None,
    }


async def list_sessions(history: History, tenant: str, paging: Paging, search: str) -> Page[SessionItem]:
    rows = await history.database.fetch(
        f"SELECT {_ITEM_COLUMNS} FROM conversations c"
        f" WHERE tenant = $1 AND strpos(lower(session_id), lower($3)) > 0 AND {paging.sql('c.id', '$2')}",
        tenant,
        paging.bound,
        search,
    )
    return paging.page([_item(row) for row in rows], [row["id"] for row in rows])


async def tenant_totals(history: History, tenant: str) -> TenantTotals:
    (row,) = await history.database.fetch(
        """
        SELECT count(*) AS sessions, coalesce(sum(turn_count), 0) AS turns,
            coalesce(sum(tokens), 0)::bigint AS tokens, coalesce(sum(cost_cents), 0) AS cost_cents,
            coalesce(sum(echoes), 0)::bigint AS echoes, coalesce(sum(replays), 0)::bigint AS replays,
            coalesce(sum(tokens_saved), 0)::bigint AS tokens_saved
        FROM conversations WHERE tenant = $1
        """,
        tenant,
    )
    return {"sessions": row["sessions"], "turns": row["turns"], **_totals(row)}


def checked_overrides(changes: dict[str, Any]) -> dict[str, Any]:
    """The changes as they are stored. A null stays: it takes the key back to the server's default."""
    values = {
        name: value for name, value in changes.items() if value is not None or name not in Policy.model_fields
    }
    try:
        policy = Policy.model_validate(values, strict=True)
    except ValidationError as error:
        raise InvalidRequest(describe_invalid(error.errors(), "policy")) from None
    return changes | policy.model_dump(include=set(values))


async def set_policy(connection: Connection, session: Session, overrides: dict[str, Any]) -> None:
    await connection.execute(
        "UPDATE conversations SET policy = jsonb_strip_nulls(policy || $2) WHERE id = $1",
        session.id,
        overrides,
    )
    if session.next_number > 1:
        await enqueue(connection, session.id, *AFTER_A_CHANGE)


def _item(row: asyncpg.Record) -> SessionItem:
    return {
        "session_id": row["session_id"],
        "turn_count": row["turn_count"],
        "head_id": str(row["visible_head_id"]) if row["visible_head_id"] else None,
        "archived": row["archived_at"] is not None,
        "totals": _totals(row),
        "created_at": timestamp(row["created_at"]),
        "last_turn_at": timestamp(row["last_turn_at"]) if row["last_turn_at"] else None,
    }


def _totals(row: asyncpg.Record) -> Totals:
    return {
        "tokens": row["tokens"],
        "cost_cents": row["cost_cents"],
        "echoes": row["echoes"],
        "replays": row["replays"],
        "tokens_saved": row["tokens_saved"],
    }
