from typing import Any, Literal

from typing_extensions import TypedDict

from app.turns.schemas import Outcome

JobStatus = Literal["PENDING", "PROCESSING", "COMPLETED", "FAILED"]


class Forgotten(Outcome):
    forgotten_turns: int
    undo_until: str | None


class Restored(Outcome):
    restored_turns: int


class UserErased(Outcome):
    erased_turns: int
    purged_sessions: int


class PoppedMessage(TypedDict):
    """Stored with its key for a retry. `drop_popped_messages` finds it by its first field."""

    quoted_turn: str
    content: Any


class CleanupJob(TypedDict):
    id: str
    status: JobStatus
    retention_days: int | None
    dry_run: bool
    report: dict[str, int] | None
    error: str | None
    created_at: str
    finished_at: str | None
