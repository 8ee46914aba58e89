from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import JSONB
from sqlmodel import SQLModel

from app.storage.tables.columns import Timestamp, column, identity


class JobRow(SQLModel, table=True):
    """Work still to do. More work of the same kind on the same target only raises `generation`."""

    __tablename__ = "jobs"
    __table_args__ = (
        sa.UniqueConstraint("target", "kind", name="one_job_per_target"),
        sa.Index("jobs_due", "run_at", postgresql_where=sa.text("parked_at IS NULL")),
    )

    id: int = identity()
    kind: str = column(sa.Text)
    target: int = column(sa.BigInteger)
    generation: int = column(sa.BigInteger, default="1")
    created_at: datetime = column(Timestamp, default="now()")
    run_at: datetime = column(Timestamp, default="now()")
    claims: int = column(sa.BigInteger, default="0")
    attempts: int = column(sa.Integer, default="0")
    parked_at: datetime | None = column(Timestamp, null=True)
    last_error: str | None = column(sa.Text, null=True)


class CleanupRun(SQLModel, table=True):
    """The target of a cleanup job, and its report."""

    __tablename__ = "cleanup_runs"
    __table_args__ = (sa.UniqueConstraint("key_digest", name="one_cleanup_per_key"),)

    id: int = identity()
    key_digest: bytes | None = column(sa.LargeBinary, null=True)
    retention_days: int | None = column(sa.Integer, null=True)
    dry_run: bool = column(sa.Boolean)
    report: dict[str, Any] | None = column(JSONB, null=True)
    created_at: datetime = column(Timestamp, default="now()")
    finished_at: datetime | None = column(Timestamp, null=True)
