"""What the workers derive from turns. All of it can be built again."""

from typing import Any
from uuid import UUID

import sqlalchemy as sa
from pgvector.sqlalchemy import VECTOR
from sqlalchemy.dialects.postgresql import ARRAY
from sqlmodel import Field, SQLModel

from app.storage.tables.columns import column, conversation_reference, identity


class MemoryState(SQLModel, table=True):
    """`epoch` rises whenever text is erased. That voids process caches, and what a worker has read.

    The versions are the session's at each job's last run. The next run skips unchanged threads.
    """

    __tablename__ = "memory_states"

    conversation_id: int = conversation_reference(primary=True)
    epoch: int = column(sa.BigInteger, default="0")
    checked_epoch: int = column(sa.BigInteger, default="0")
    checked_model: str | None = column(sa.Text, null=True)
    indexed_version: int = column(sa.BigInteger, default="0")
    summarized_version: int = column(sa.BigInteger, default="0")


class Summary(SQLModel, table=True):
    """Covers the depths after `after_depth` down to its end turn, less `ignored_depths`.

    It serves any branch that holds the end turn and ignores just those. With no `rank` it is a
    rolling summary, otherwise a node of the tree.
    """

    __tablename__ = "summaries"
    __table_args__ = (
        sa.Index(
            "summary_nodes",
            "thread_id",
            "after_depth",
            sa.text("end_depth DESC"),
            postgresql_where=sa.text("rank IS NOT NULL"),
        ),
        sa.Index("summaries_by_end", "conversation_id", "end_depth"),
    )

    id: int = identity()
    conversation_id: int = conversation_reference()
    thread_id: UUID = column(sa.Uuid)
    after_depth: int = column(sa.Integer)
    end_depth: int = column(sa.Integer)
    end_turn_id: UUID = column(sa.Uuid)
    ignored_depths: list[int] = column(ARRAY(sa.Integer))
    messages_through: int = column(sa.BigInteger)
    rank: int | None = column(sa.SmallInteger, null=True)
    model: str | None = column(sa.Text, null=True)
    data: bytes = column(sa.LargeBinary)


class IndexedTurn(SQLModel, table=True):
    """A turn's chunks and the hashes of their words, packed as `app.memory.recall.segments` describes."""

    __tablename__ = "indexed_turns"
    __table_args__ = (
        sa.UniqueConstraint("turn_id", name="one_index_per_turn"),
        sa.Index("indexed_turns_by_conversation", "conversation_id"),
    )

    id: int = identity()
    conversation_id: int = conversation_reference()
    turn_id: UUID = column(sa.Uuid)
    model: str | None = column(sa.Text, null=True)
    spans: bytes = column(sa.LargeBinary)
    terms: bytes = column(sa.LargeBinary)


class Chunk(SQLModel, table=True):
    """The vector of one chunk, made by its indexed turn's model."""

    __tablename__ = "chunks"

    indexed_turn_id: int = Field(
        sa_column=sa.Column(
            sa.BigInteger, sa.ForeignKey("indexed_turns.id", ondelete="CASCADE"), primary_key=True
        )
    )
    ordinal: int = column(sa.Integer, primary=True)
    vector: Any = column(VECTOR)
