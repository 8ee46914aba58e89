"""Finds a history that a client sends again, by its messages' digests: its turns, thread and session."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple
from uuid import UUID

from app.storage.branch import Branch, visible_turns_sql
from app.storage.database import Executor

_MOST_THREADS_TRIED = 4
_MOST_CHECKS = 8


class StoredTurn(NamedTuple):
    id: UUID
    parent_id: UUID | None
    depth: int
    turn_number: int
    on_path: bool
    messages_through: int
    message_digests: list[int]


class Rewrite(NamedTuple):
    turn_id: UUID
    stored_digest: int
    digest: int


class Link(NamedTuple):
    """A turn's key, its request's history, and that history up to its newest input."""

    turn_id: UUID
    key_digest: int
    request_digest: int
    earlier_digest: int
    reply_digest: int | None


_COLUMNS = ", ".join(f"t.{name}" for name in StoredTurn._fields)
_TAIL = visible_turns_sql(_COLUMNS, "true", "ORDER BY depth DESC LIMIT $5")
_OPENING = visible_turns_sql(_COLUMNS, "true", "ORDER BY depth LIMIT $5")
_SHARING = f"""
    SELECT {_COLUMNS} FROM conversation_turns t WHERE thread_id = $1 AND forget_id IS NULL AND (
        message_digests[1] IN (SELECT unnest($2::bigint[]))
        OR message_digests[cardinality(message_digests)] IN (SELECT unnest($2::bigint[]))
    )
"""
_ANYWHERE = (
    f"{_SHARING} AND on_path UNION ALL {_SHARING} AND NOT on_path AND status = 'COMPLETED' ORDER BY depth"
)
_GONE = """
    SELECT ARRAY(
        SELECT DISTINCT digest FROM forgotten_messages WHERE conversation_id = $1 AND digest = ANY($2)
    )
"""
_KNOWN = """
    SELECT turn_id, stored_digest, digest FROM rewritten_messages
    WHERE conversation_id = $1 AND digest = ANY($2)
"""
_SAVE = """
    INSERT INTO rewritten_messages (conversation_id, turn_id, stored_digest, digest)
    SELECT $1, * FROM unnest($2::uuid[], $3::bigint[], $4::bigint[]) ON CONFLICT DO NOTHING
"""
# A client may rewrite a turn's reply or the input before it, so either is enough to be tried, if the history
# has room for the turn ($4). That spares a batch with shared examples from trying its other items.
_THREADS_THAT_SHARE = f"""
    SELECT th.id FROM (
        SELECT id, thread_id, turn_number, cardinality(message_digests) <= $4 AS has_room,
            message_digests[cardinality(message_digests)] = ANY($2)
                AND message_digests[cardinality(message_digests) - 1] = ANY($3) AS is_whole
        FROM conversation_turns
        WHERE conversation_id = $1 AND status = 'COMPLETED' AND (
            message_digests[cardinality(message_digests)] = ANY($2)
            OR message_digests[cardinality(message_digests) - 1] = ANY($3)
        )
    ) t JOIN threads th ON th.id = t.thread_id AND th.name IS NULL
    WHERE is_whole OR has_room GROUP BY th.id
    ORDER BY count(*) FILTER (WHERE is_whole) DESC, count(*) DESC, bool_or(t.id = th.head_id) DESC,
        max(turn_number) DESC
    LIMIT {_MOST_THREADS_TRIED}
"""
_THREADS_OF_REWRITES = f"""
    SELECT t.thread_id FROM rewritten_messages r
    JOIN conversation_turns t ON t.id = r.turn_id JOIN threads th ON th.id = t.thread_id AND th.name IS NULL
    WHERE r.conversation_id = $1 AND r.digest = ANY($2)
    GROUP BY t.thread_id ORDER BY count(*) DESC LIMIT {_MOST_THREADS_TRIED}
"""
_BY_KEY = """
    SELECT c.session_id FROM inferred_turns i
    JOIN conversation_turns t ON t.id = i.turn_id JOIN conversations c ON c.id = t.conversation_id
    WHERE i.key_digest = $1 AND ($2 OR t.created_at > now() - interval '1 h')
    ORDER BY t.created_at DESC LIMIT 1
"""
# A client may rewrite the reply or the input before it, so either is enough to be checked.
_BY_HISTORY = f"""
    SELECT c.session_id, t.thread_id FROM unnest($1::bigint[], $2::bigint[], $3::bigint[])
        WITH ORDINALITY AS sent (request, earlier, reply, position)
    CROSS JOIN LATERAL (
        SELECT turn_id, (request_digest = sent.request)::int + (reply_digest = sent.reply)::int AS likeness
        FROM inferred_turns
        WHERE request_digest = sent.request OR (earlier_digest = sent.earlier AND reply_digest = sent.reply)
    ) i
    JOIN conversation_turns t ON t.id = i.turn_id
    JOIN threads th ON th.id = t.thread_id AND th.head_id = t.id
    JOIN conversations c ON c.id = t.conversation_id
    WHERE NOT EXISTS (
        SELECT FROM conversation_turns
        WHERE conversation_id = c.id AND status = 'PROCESSING' AND lease_expires_at > now()
    )
    ORDER BY sent.position DESC, i.likeness DESC NULLS LAST, t.created_at DESC LIMIT {_MOST_CHECKS}
"""
_LINK = """
    INSERT INTO inferred_turns (turn_id, key_digest, request_digest, earlier_digest, reply_digest)
    VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING
"""


async def end_of_branch(executor: Executor, branch: Branch, limit: int, *, newest: bool) -> list[StoredTurn]:
    """Its first or its `newest` turns, oldest first. Ignored turns line up like any other."""
    if branch.tip is None:
        return []
    arguments = replace(branch, ignored=frozenset()).sql_arguments
    rows = await executor.fetch(_TAIL if newest else _OPENING, *arguments, limit)
    return [StoredTurn(*row) for row in (reversed(rows) if newest else rows)]


async def turns_sharing(executor: Executor, thread_id: UUID, digests: Collection[int]) -> list[StoredTurn]:
    """The turns of any branch that start or end with one of these messages, parents first."""
    return [StoredTurn(*row) for row in await executor.fetch(_ANYWHERE, thread_id, list(digests))]


async def forgotten_among(executor: Executor, conversation_id: int, digests: Sequence[int]) -> set[int]:
    return set(await executor.fetchval(_GONE, conversation_id, digests))


async def known_rewrites(executor: Executor, conversation_id: int, digests: Sequence[int]) -> list[Rewrite]:
    return [Rewrite(*row) for row in await executor.fetch(_KNOWN, conversation_id, digests)]


async def save_rewrites(executor: Executor, conversation_id: int, rewrites: Collection[Rewrite]) -> None:
    await executor.execute(_SAVE, conversation_id, *zip(*rewrites, strict=True))


async def threads_sharing(
    executor: Executor, conversation_id: int, replies: Sequence[int], inputs: Sequence[int], room: int
) -> list[UUID]:
    """Unnamed threads that hold these replies or the inputs before them, the likeliest first."""
    rows = await executor.fetch(_THREADS_THAT_SHARE, conversation_id, replies, inputs, room)
    return [row[0] for row in rows or await executor.fetch(_THREADS_OF_REWRITES, conversation_id, replies)]


async def session_of_key(executor: Executor, key_digest: int, *, of_any_age: bool) -> str | None:
    session_id: str | None = await executor.fetchval(_BY_KEY, key_digest, of_any_age)
    return session_id


async def sessions_ending_in(
    executor: Executor, exchanges: Sequence[tuple[int, int, int]]
) -> list[tuple[str, UUID]]:
    """Idle sessions and their threads, by the request, earlier and reply digests of their last `Link`."""
    rows = await executor.fetch(_BY_HISTORY, *zip(*exchanges, strict=True))
    return [(row["session_id"], row["thread_id"]) for row in rows]


async def save_link(executor: Executor, link: Link) -> None:
    await executor.execute(_LINK, *link)


async def save_linked_reply(executor: Executor, turn_id: UUID, digest: int) -> None:
    await executor.execute("UPDATE inferred_turns SET reply_digest = $2 WHERE turn_id = $1", turn_id, digest)
