"""Open turns as the gateway needs them: a request's twin, and the leases of a whole process."""

from collections.abc import Mapping
from typing import NamedTuple
from uuid import UUID

from app.storage.database import Executor
from app.storage.rows import Status


class Twin(NamedTuple):
    """`status` is None if the turn was forgotten or erased. One that was asked again is not `is_head`."""

    key_digest: bytes
    status: Status | None
    is_latest: bool
    is_head: bool


async def latest_twin(
    executor: Executor, conversation_id: int, first_key: bytes, last_key: bytes
) -> Twin | None:
    row = await executor.fetchrow(
        """
        SELECT k.digest, t.status, t.turn_number = c.next_number - 1,
            t.id = th.head_id AND NOT EXISTS (
                SELECT FROM conversation_turns later
                WHERE later.conversation_id = c.id AND later.turn_number > t.turn_number
                    AND later.parent_id IS NOT DISTINCT FROM t.parent_id
                    AND later.user_input_hash = t.user_input_hash
            )
        FROM idempotency_keys k
        JOIN conversations c ON c.id = k.conversation_id
        LEFT JOIN conversation_turns t ON t.id = k.turn_id AND t.forget_id IS NULL
        LEFT JOIN threads th ON th.id = t.thread_id
        WHERE k.conversation_id = $1 AND k.digest BETWEEN $2 AND $3
        ORDER BY k.digest DESC LIMIT 1
        """,
        conversation_id,
        first_key,
        last_key,
    )
    return Twin(*row) if row else None


async def is_open(executor: Executor, turn_id: UUID) -> bool:
    query = "SELECT status = 'PROCESSING' AND lease_expires_at > now() FROM conversation_turns WHERE id = $1"
    return bool(await executor.fetchval(query, turn_id))


async def renew_leases(executor: Executor, lease_digests: Mapping[UUID, bytes | None]) -> set[UUID]:
    """Returns the turns that are still held. One that another write has locked is renewed next time."""
    held = await executor.fetchval(
        """
        WITH held AS (
            SELECT id FROM conversation_turns t
            JOIN unnest($1::uuid[], $2::bytea[]) lease (id, digest) USING (id)
            WHERE t.lease_digest = lease.digest AND t.status = 'PROCESSING'
        ), renewed AS (
            UPDATE conversation_turns SET lease_expires_at = now() + lease_seconds * interval '1 s'
            WHERE id IN (
                SELECT id FROM conversation_turns WHERE id IN (TABLE held) FOR NO KEY UPDATE SKIP LOCKED
            )
        )
        SELECT ARRAY(TABLE held)
        """,
        list(lease_digests),
        list(lease_digests.values()),
    )
    return set(held)
