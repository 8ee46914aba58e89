"""Finds the session of a request that names none.

Each turn of an inferred session leaves keyed digests by which the next request finds it. They cover the
tenant and the user, and go when the turn is erased.
"""

import secrets
from collections.abc import Iterator
from uuid import UUID

from app.messages import codec
from app.messages.model import Message
from app.storage.digests import Digests
from app.storage.history import History
from app.storage.repositories.resent_histories import Link, session_of_key, sessions_ending_in
from app.storage.repositories.sessions import SessionRef
from app.turns.placement import extension_of
from app.turns.sent_history import SentHistory

_PREFIX = "inferred-"
_KEY_STEM_BYTES = 12
_MOST_UNSEEN_REPLIES = 64  # that a request may hold, as after an outage


class NotContinued(Exception):
    """The inferred session is busy with another request, or this one does not extend its whole history."""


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
        found = await session_of_key(database, _key_digest(digests, owner, stem), of_any_age=key is not None)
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


async def _continued(
    history: History, tenant: str, owner: bytes, messages: list[Message]
) -> SessionRef | None:
    sent = await SentHistory.of(history, messages, None, has_commands=False)
    replies = sent.replies()
    if not replies:
        return None
    prefixes = list(_prefix_digests(await history.database.digests(), owner, sent))
    exchanges = [
        (prefixes[reply], prefixes[before + 1], sent.digests[reply])
        for before, reply in zip([-1, *replies], replies, strict=False)
    ]
    for session_id, thread_id in await sessions_ending_in(
        history.database, exchanges[-_MOST_UNSEEN_REPLIES:]
    ):
        ref = SessionRef(tenant, session_id)
        if await extension_of(history, await history.session(ref, thread=thread_id), sent):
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
