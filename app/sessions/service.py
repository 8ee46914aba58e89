"""Sessions as callers see them: their state, their totals and their policy."""

from typing import Any

from pydantic import ValidationError

from app.errors import InvalidRequest, describe_invalid
from app.memory.summaries.service import current_summary
from app.policy import Policy
from app.sessions.schemas import SessionItem, SessionJson
from app.storage.database import Connection
from app.storage.history import History
from app.storage.paging import Page, Paging
from app.storage.repositories import overviews
from app.storage.repositories.jobs import AFTER_A_CHANGE, enqueue
from app.storage.repositories.sessions import Session, SessionRef
from app.turns.reading import timestamp


async def get_session(history: History, ref: SessionRef) -> SessionJson:
    session = await history.session(ref)
    session.require_saved()
    overview, activity = await overviews.read_session(history.database, session.id)
    return {
        **_item(overview),
        "version": session.version,
        "open_turn_id": str(activity.open_turn_id) if activity.open_turn_id else None,
        "waiting": [{"status": "PENDING", "since": timestamp(since)} for since in activity.waiting_since],
        "pending_jobs": activity.pending_jobs,
        "parked_jobs": activity.parked_jobs,
        "summary": await current_summary(history, session.branch),
        "policy": session.policy.model_dump(),
        "undo_until": timestamp(activity.undo_until) if activity.undo_until else None,
    }


async def list_sessions(history: History, tenant: str, paging: Paging, search: str) -> Page[SessionItem]:
    rows = await overviews.list_sessions(history.database, tenant, paging, search)
    return paging.page([_item(row) for row in rows], [row.id for row in rows])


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
    await overviews.override_policy(connection, session.id, overrides)
    if session.next_number > 1:
        await enqueue(connection, session.id, *AFTER_A_CHANGE)


def _item(row: overviews.Overview) -> SessionItem:
    return {
        "session_id": row.session_id,
        "user_ids": row.user_ids,
        "turn_count": row.turn_count,
        "head_id": str(row.visible_head_id) if row.visible_head_id else None,
        "archived": row.is_archived,
        "totals": row.totals,
        "created_at": timestamp(row.created_at),
        "last_turn_at": timestamp(row.last_turn_at) if row.last_turn_at else None,
    }
