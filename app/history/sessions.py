"""A session as it stands at one version, read in one query."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from time import time
from typing import NamedTuple
from uuid import UUID

from app.history.branch import Branch, place_columns, place_of
from app.history.errors import SessionNotFound
from app.policy import Policy
from app.storage.database import Executor

UNSAVED = 0
"""The id of a session that has had no write. No row has it, so every read finds nothing."""


class SessionRef(NamedTuple):
    tenant: str
    session_id: str


class OpenTurn(NamedTuple):
    id: UUID
    is_live: bool


class SeenKey(NamedTuple):
    fingerprint: bytes
    turn_id: UUID | None
    response: bytes | None


@dataclass(frozen=True, slots=True)
class Session:
    ref: SessionRef
    branch: Branch
    now: datetime
    next_number: int = 1
    is_head_forgotten: bool = False
    open_turn: OpenTurn | None = None
    waiter_ids: tuple[int, ...] = ()
    seen_key: SeenKey | None = None
    local_time: float = field(default_factory=time)  # this machine's clock at `now`, which is the database's
    is_forecast: bool = False

    @property
    def id(self) -> int:
        return self.branch.conversation_id

    @property
    def version(self) -> int:
        return self.branch.version

    @property
    def policy(self) -> Policy:
        return self.branch.policy

    @property
    def visible_head_id(self) -> UUID | None:
        """New turns go below a forgotten head, but it is no turn that a caller could name."""
        return self.branch.tip.id if self.branch.tip and not self.is_head_forgotten else None

    def require_saved(self) -> None:
        if self.id == UNSAVED:
            raise SessionNotFound


_SESSION = f"""
    SELECT {place_columns("head")}, c.id AS conversation_id, c.version, c.next_number, now(),
        nullif(c.policy, '{{}}') AS policy, head.forget_id IS NOT NULL AS is_head_forgotten,
        (SELECT turn_ids FROM ignore_sets WHERE id = head.ignore_set_id) AS ignored,
        open.id AS open_id, open.lease_expires_at > now() AS open_is_live,
        ARRAY(SELECT id FROM waiters WHERE conversation_id = c.id AND expires_at > now() ORDER BY id) AS line,
        k.fingerprint, k.turn_id AS key_turn_id, k.response
    FROM conversations c
    LEFT JOIN conversation_turns head ON head.id = c.head_id
    LEFT JOIN conversation_turns open ON open.conversation_id = c.id AND open.status = 'PROCESSING'
    LEFT JOIN idempotency_keys k ON k.conversation_id = c.id AND k.digest = $3
    WHERE c.tenant = $1 AND c.session_id = $2
"""


async def load_session(
    executor: Executor, ref: SessionRef, defaults: Policy, key_digest: bytes | None = None
) -> Session:
    row = await executor.fetchrow(_SESSION, *ref, key_digest)
    if row is None:
        return Session(ref, Branch.active(UNSAVED, 0, defaults, None, frozenset()), datetime.now(UTC))
    branch = Branch.active(
        conversation_id=row["conversation_id"],
        version=row["version"],
        policy=defaults.overridden_by(row["policy"] or {}),
        head=place_of(row) if row["id"] else None,
        ignored=frozenset(row["ignored"] or ()),
    )
    return Session(
        ref=ref,
        branch=branch,
        now=row["now"],
        next_number=row["next_number"],
        is_head_forgotten=row["is_head_forgotten"],
        open_turn=OpenTurn(row["open_id"], row["open_is_live"]) if row["open_id"] else None,
        waiter_ids=tuple(row["line"]),
        seen_key=SeenKey(row["fingerprint"], row["key_turn_id"], row["response"])
        if row["fingerprint"]
        else None,
    )


async def find_ref(executor: Executor, conversation_id: int) -> SessionRef:
    """For jobs, which carry only the id. Conversations are never deleted."""
    rows = await executor.fetch("SELECT tenant, session_id FROM conversations WHERE id = $1", conversation_id)
    return SessionRef(*rows[0])
