"""Whose turns a session holds.

A session has an `owner_id` while every turn with a user message is that one user's. Otherwise it `is_shared`,
unless no user has spoken yet. A turn counts from when it is opened until it is erased.
"""

from app.storage.database import Connection, Executor
from app.storage.errors import UserNotFound

_SETTLE_OWNER = """
    UPDATE conversations SET is_shared = found.is_shared,
        owner_id = CASE WHEN NOT found.is_shared THEN one END
    FROM (
        SELECT min(user_id) AS one,
            coalesce(bool_or(user_id IS NULL) OR min(user_id) <> max(user_id), false) AS is_shared
        FROM conversation_turns WHERE conversation_id = $1 AND has_user_message
    ) found WHERE id = $1
"""
_IS_KNOWN = """
    SELECT EXISTS (
        SELECT FROM conversation_turns t JOIN conversations c ON c.id = t.conversation_id
        WHERE c.tenant = $1 AND t.user_id = $2
    )
"""
# One step of the index for each user, however many turns they have.
USER_IDS = """ARRAY(
    WITH RECURSIVE found (user_id) AS (
        SELECT ''
        UNION ALL
        SELECT (
            SELECT min(user_id) FROM conversation_turns
            WHERE conversation_id = c.id AND user_id > found.user_id AND forget_id IS NULL
        ) FROM found WHERE found.user_id IS NOT NULL
    )
    SELECT user_id FROM found WHERE user_id <> ''
)"""


def note_owner_sql(user_id: str, has_user_message: str) -> str:
    """The assignments with which a stored turn keeps its conversation's owner right."""
    shares = f"({user_id}::text IS NULL OR {user_id} <> coalesce(owner_id, {user_id}))"
    is_shared = f"(is_shared OR {has_user_message} AND {shares})"
    return f"""
        is_shared = {is_shared},
        owner_id = CASE WHEN {is_shared} THEN NULL WHEN {has_user_message} THEN {user_id} ELSE owner_id END
    """


def has_user_sql(user_id: str) -> str:
    """Whether the conversation `c` shows a turn of this user."""
    turns = f"conversation_turns WHERE user_id = {user_id} AND forget_id IS NULL"
    return f"c.id IN (SELECT conversation_id FROM {turns})"


async def require_user(executor: Executor, tenant: str, user_id: str) -> None:
    """A user is known from their first turn until their last is erased."""
    if not await executor.fetchval(_IS_KNOWN, tenant, user_id):
        raise UserNotFound


async def settle_owner(connection: Connection, conversation_id: int) -> None:
    """After turns were erased or imported."""
    await connection.execute(_SETTLE_OWNER, conversation_id)
