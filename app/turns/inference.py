"""Finds the session of a request that names none.

Each turn of an inferred session leaves keyed digests by which the next request finds it. They cover the
tenant and the user, and go when the turn is erased.
"""

import secrets
from collections.abc import Iterator
from typing import NamedTuple
from uuid import UUID

from app.messages import codec
from app.messages.shapes import Message
from app.storage.database import Executor
from app.storage.digests import Digests
from app.storage.history import History
from app.storage.repositories.sessions import SessionRef
from app.turns.alignment import SentHistory
from app.turns.placement import extension_of

_PREFIX = "inferred-"
_KEY_STEM_BYTES = 12
_MOST_UNSEEN_REPLIES = 64  # that a request may hold, as after an outage
_MOST_CHECKS = 8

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


class NotContinued(Exception):
    """The inferred session is busy with another request, or this one does not extend its whole history."""


class Link(NamedTuple):
    """A turn's key, its request's history, and that history up to its newest input."""

    turn_id: UUID
    key_digest: int
    request_digest: int
    earlier_digest: int
    reply_digest: int | None


def new_inferred_ref(tenant: str) -> SessionRef:
    return SessionRef(tenant, _PREFIX + secrets.token_hex(16))


def is_inferred(ref: SessionRef) -> bool:
    return ref.session_id.startswith(_PREFIX)


async def infer_session(
    history: History,
    tenant: str,
    user_id: str | None,
    messages: list[Message],
    *,
    key: str | None,
    retry_of: bytes | None,
) -> SessionRef:
    """`key` is the caller's Idempotency-Key, and `retry_of` the start of the key digest of a marked retry.

    With no messages, it finds the session for a request that continues none.
    """
    database = history.database
    digests = await database.digests()
    owner = _owner(digests, tenant, user_id)
    continued = await _continued(history, tenant, owner, messages)
    # Second, since a twin that has just opened its turn hides their session from the first look.
    if stem := retry_of if key is None else digests.of(key):
        found = await database.fetchval(_BY_KEY, _key_digest(digests, owner, stem), key is not None)
        if found:
            return SessionRef(tenant, found)
    if continued:
        return continued
    if key is None:
        return new_inferred_ref(tenant)
    return SessionRef(tenant, _PREFIX + digests.of(owner + digests.of(key)).hex())


def link_of(
    digests: Digests,
    tenant: str,
    user_id: str | None,
    sent: SentHistory,
    key_digest: bytes,
    turn_id: UUID,
    reply_digest: int | None,
) -> Link:
    owner = _owner(digests, tenant, user_id)
    prefixes = list(_prefix_digests(digests, owner, sent))
    earlier = prefixes[max(sent.replies(), default=-1) + 1]
    return Link(turn_id, _key_digest(digests, owner, key_digest), prefixes[-1], earlier, reply_digest)


async def save_link(link: Link, executor: Executor, _conversation_id: int) -> None:
    await executor.execute(_LINK, *link)


async def save_reply(turn_id: UUID, reply_digest: int, executor: Executor, _conversation_id: int) -> None:
    await executor.execute(
        "UPDATE inferred_turns SET reply_digest = $2 WHERE turn_id = $1", turn_id, reply_digest
    )


async def _continued(
    history: History, tenant: str, owner: bytes, messages: list[Message]
) -> SessionRef | None:
    sent = await SentHistory.of(history.database, messages, has_commands=False)
    replies = sent.replies()
    if not replies:
        return None
    prefixes = list(_prefix_digests(await history.database.digests(), owner, sent))
    exchanges = [
        (prefixes[reply], prefixes[before + 1], sent.digests[reply])
        for before, reply in zip([-1, *replies], replies, strict=False)
    ]
    rows = await history.database.fetch(_BY_HISTORY, *zip(*exchanges[-_MOST_UNSEEN_REPLIES:], strict=True))
    for row in rows:
        ref = SessionRef(tenant, row["session_id"])
        if await extension_of(history, await history.session(ref, thread=row["thread_id"]), sent):
            return ref
    return None


def _owner(digests: Digests, tenant: str, user_id: str | None) -> bytes:
    return digests.of(codec.canonical([tenant, user_id]))


def _key_digest(digests: Digests, owner: bytes, key: bytes) -> int:
    return digests.as_bigint(owner + key[:_KEY_STEM_BYTES])


def _prefix_digests(digests: Digests, owner: bytes, sent: SentHistory) -> Iterator[int]:
    """One for each length of the history, from 0 on."""
    prefix = digests.as_bigint(owner)
    yield prefix
    for digest in sent.digests:
        prefix = digests.as_bigint(prefix.to_bytes(8, signed=True) + digest.to_bytes(8, signed=True))
        yield prefix
