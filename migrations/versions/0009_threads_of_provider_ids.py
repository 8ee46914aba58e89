"""The thread of each provider id, which is still needed once its turn is erased."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("provider_ids", sa.Column("thread_id", sa.Uuid(), nullable=True))
    op.execute(
        "UPDATE provider_ids p SET thread_id = t.thread_id FROM conversation_turns t WHERE t.id = turn_id"
    )
