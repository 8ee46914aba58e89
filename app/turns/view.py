"""A turn as callers see it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NotRequired
from uuid import UUID

from typing_extensions import TypedDict

from app.context.request import Context, ContextJson
from app.echo.verdict import Verdict
from app.history.bodies import Body
from app.history.images import with_images
from app.history.reader import History
from app.history.rows import Status, TurnRow
from app.history.sessions import Session
from app.messages.shapes import Message
from app.storage.database import Executor

_NO_ECHO = Verdict().model_dump()
_IGNORED_IN_THREADS = """
    SELECT ARRAY(
        SELECT unnest(turn_ids) FROM threads
        JOIN conversation_turns head ON head.id = threads.head_id
        JOIN ignore_sets ON ignore_sets.id = head.ignore_set_id
        WHERE threads.id = ANY($1)
    )
"""


class Sides(TypedDict):
    input: list[Message]
    output: list[Message]


class TurnJson(Sides):
    id: str
    session_id: str
    thread_id: str
    turn_number: int
    parent_id: str | None
    status: Status
    user_input_hash: str
    agent_response_hash: str | None
    echo: dict[str, Any] | None
    ignored: bool
    superseded_by: str | None
    tokens: int
    usage: dict[str, Any] | None
    model: str | None
    cost_cents: float | None
    processing_time_ms: int | None
    metadata: dict[str, Any]
    fail_reason: str | None
    created_at: str
    completed_at: str | None
    lease_expires_at: str | None
    lease_id: NotRequired[str]
    context: NotRequired[ContextJson]


@dataclass(slots=True)
class TurnResult:
    session: Session
    row: TurnRow
    body: Body
    replayed: bool = False
    lease_id: str | None = None
    context: Context | None = None

    async def to_json(self, history: History) -> TurnJson:
        # The session's first write: it had no id yet when it was read.
        is_first_with_images = bool(self.row.image_hashes) and not self.session.id
        session = await history.session(self.session.ref) if is_first_with_images else self.session
        parent_ids = await _visible_parent_ids(history, session, [self.row])
        turn = await _turn_json(
            history,
            session,
            self.row,
            self.body,
            parent_ids,
            await _ignored_ids(history, session, [self.row]),
        )
        if self.lease_id is not None:
            turn["lease_id"] = self.lease_id
        if self.context is not None:
            turn["context"] = self.context.to_json()
        return turn


async def turns_json(history: History, session: Session, rows: Sequence[TurnRow]) -> list[TurnJson]:
    bodies = await history.bodies(rows)
    parent_ids = await _visible_parent_ids(history, session, rows)
    ignored = await _ignored_ids(history, session, rows)
    return [
        await _turn_json(history, session, row, bodies[row.id], parent_ids, ignored)
        for row in rows
        if row.id in bodies
    ]


def timestamp(moment: datetime) -> str:
    return moment.isoformat(timespec="microseconds")


async def sides_as_sent(executor: Executor, conversation_id: int, row: TurnRow, body: Body) -> Sides:
    messages = body.input + body.output
    if row.image_hashes:
        messages = await with_images(executor, conversation_id, messages)
    return {"input": messages[: len(body.input)], "output": messages[len(body.input) :]}


async def _visible_parent_ids(
    history: History, session: Session, rows: Sequence[TurnRow]
) -> set[UUID | None]:
    visible = {session.visible_head_id, *(row.id for row in rows)}
    if unknown := {row.parent_id for row in rows} - visible - {None}:
        visible.update(
            await history.database.fetchval(
                "SELECT ARRAY(SELECT id FROM conversation_turns WHERE id = ANY($1) AND forget_id IS NULL)",
                unknown,
            )
        )
    return visible - {None}


async def _ignored_ids(history: History, session: Session, rows: Sequence[TurnRow]) -> frozenset[UUID]:
    """What the active branch of each row's thread ignores."""
    if others := {row.thread_id for row in rows} - {session.thread_id}:
        return session.branch.ignored.union(await history.database.fetchval(_IGNORED_IN_THREADS, others))
    return session.branch.ignored


async def _turn_json(
    history: History,
    session: Session,
    row: TurnRow,
    body: Body,
    visible_parent_ids: set[UUID | None],
    ignored: frozenset[UUID],
) -> TurnJson:
    sides = await sides_as_sent(history.database, session.id, row, body)
    is_open = row.status == "PROCESSING"
    return {
        "id": str(row.id),
        "session_id": session.ref.session_id,
        "thread_id": str(row.thread_id),
        "turn_number": row.turn_number,
        "parent_id": str(row.parent_id) if row.parent_id in visible_parent_ids else None,
        "status": row.status,
        "input": sides["input"],
        "output": sides["output"],
        "user_input_hash": row.user_input_hash.hex(),
        "agent_response_hash": row.agent_response_hash.hex() if row.agent_response_hash else None,
        "echo": _NO_ECHO | body.details.get("echo", {}) if row.status == "COMPLETED" else None,
        "ignored": row.id in ignored,
        "superseded_by": str(row.superseded_by) if row.superseded_by else None,
        "tokens": row.tokens,
        "usage": body.details.get("usage"),
        "model": body.details.get("model"),
        "cost_cents": row.cost_cents,
        "processing_time_ms": row.processing_time_ms,
        "metadata": body.details.get("metadata", {}),
        "fail_reason": body.details.get("fail_reason"),
        "created_at": timestamp(row.created_at),
        "completed_at": timestamp(row.completed_at) if row.completed_at else None,
        "lease_expires_at": timestamp(row.lease_expires_at) if is_open and row.lease_expires_at else None,
    }
