"""Erases expired forgets and archives idle sessions. Each step commits by itself."""

from collections.abc import AsyncIterator
from dataclasses import asdict, dataclass

from app.memory.archive import Retention, archive_session, changing, idle_sessions
from app.storage.database import Database
from app.turns.control.forgetting import EXPIRED_FORGET, EXPIRED_TURNS, erase_expired


@dataclass(slots=True)
class Report:
    """The bytes are those that Postgres stores for the archived bodies."""

    sessions_found: int = 0
    sessions_checked: int = 0
    sessions_archived: int = 0
    turns_archived: int = 0
    turns_erased: int = 0
    bytes_before: int = 0
    bytes_after: int = 0
    bytes_saved: int = 0

    def to_json(self) -> dict[str, int]:
        return asdict(self)


async def clean_up(
    database: Database, retention: Retention, report: Report, *, dry_run: bool
) -> AsyncIterator[None]:
    """Adds to `report`, and pauses after each step so that the caller can show or store it."""
    expired = await database.fetch(f"SELECT DISTINCT conversation_id FROM forgets WHERE {EXPIRED_FORGET}")
    for (conversation_id,) in expired:
        if dry_run:
            count = f"SELECT count(*) FROM ({EXPIRED_TURNS}) turns"
            report.turns_erased += await database.fetchval(count, conversation_id)
        else:
            report.turns_erased += await erase_expired_forgets(database, conversation_id)
        yield
    idle = await idle_sessions(database, retention)
    report.sessions_found = report.sessions_checked + len(idle)
    for conversation_id in idle:
        async for batch in archive_session(database, conversation_id, retention, dry_run=dry_run):
            report.sessions_archived += batch.is_last
            report.turns_archived += batch.turns
            report.bytes_before += batch.bytes_before
            report.bytes_after += batch.bytes_after
            report.bytes_saved = report.bytes_before - report.bytes_after
            yield
        report.sessions_checked += 1
        yield


async def erase_expired_forgets(database: Database, conversation_id: int) -> int:
    async with changing(database, conversation_id) as connection:
        return await erase_expired(connection, conversation_id)
