"""Keys of writes that store no new turn. A turn's own key goes in with it (see `turns.save_turn`)."""

from app.storage.database import Executor

_SAVE = (
    "INSERT INTO idempotency_keys (conversation_id, digest, fingerprint, response) VALUES ($1, $2, $3, $4)"
)


async def save_key(
    executor: Executor, conversation_id: int, digest: bytes, fingerprint: bytes, response: bytes | None = None
) -> None:
    await executor.execute(_SAVE, conversation_id, digest, fingerprint, response)
