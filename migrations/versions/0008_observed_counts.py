"""Counts of what `enforce` would have done to traffic in `observe`."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    for name in ("would_regenerate", "would_stop"):
        op.add_column("statistics", sa.Column(name, sa.Integer(), server_default="0", nullable=False))
