"""Events, allowances, statistics and tenants' policies, filled from the turns that are there."""

import json
from uuid import UUID

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0007"
down_revision = "0006"

_TIME = sa.DateTime(timezone=True)
_NOW = sa.text("now()")

_FLAGGED_TURNS = r"""
    SELECT t.id, body FROM conversation_turns t JOIN conversations c ON c.id = conversation_id
    WHERE c.echoes > 0 AND status = 'COMPLETED' AND position('"is_echo"\:true'::bytea IN body) > 0
        AND t.id > :after
    ORDER BY t.id LIMIT 500
"""
_ADD_EVENT = """
    INSERT INTO events
        (conversation_id, key, tenant, turn_id, user_id, type, kind, action, reason, created_at)
    SELECT c.id, uuid_send(t.id), tenant, t.id, user_id, 'echo', :kind, :action, :reason,
        coalesce(completed_at, t.created_at)
    FROM conversation_turns t JOIN conversations c ON c.id = conversation_id WHERE t.id = :id
"""
# A session's replays and savings have no time of their own, so they go to the hour of its last turn.
_FILL_STATISTICS = """
    INSERT INTO statistics
        (tenant, hour, kind, is_merged, turns, cost_cents, replays, tokens_saved, echoes, stopped)
    SELECT tenant, date_bin('1 h', at, 'epoch'), kind, true,
        sum(turns), sum(cost), sum(replays), sum(saved), sum(echoes), sum(stopped)
    FROM (
        SELECT tenant, t.created_at, '', (status = 'COMPLETED')::int, coalesce(t.cost_cents, 0), 0, 0, 0, 0
        FROM conversation_turns t JOIN conversations c ON c.id = conversation_id
        UNION ALL
        SELECT tenant, last_turn_at, '', 0, 0, replays, tokens_saved, 0, 0
        FROM conversations WHERE last_turn_at IS NOT NULL
        UNION ALL
        SELECT tenant, created_at, kind, 0, 0, 0, 0, 1, (action = 'stopped')::int FROM events
    ) counts (tenant, at, kind, turns, cost, replays, saved, echoes, stopped)
    GROUP BY 1, 2, 3
"""


def upgrade() -> None:
    for table, name, kind, default in (
        ("conversation_turns", "has_drafts", sa.Boolean(), "false"),
        ("forgets", "lowered_tokens", sa.Boolean(), "false"),
        ("conversations", "has_echo", sa.Boolean(), "false"),
        ("conversations", "imported_echoes", sa.BigInteger(), "0"),
        ("conversations", "imported_cost_cents", sa.Double(), "0"),
    ):
        op.add_column(table, sa.Column(name, kind, server_default=sa.text(default), nullable=False))
    op.create_table(
        "tenants",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("policy", JSONB(), nullable=False),
        sa.PrimaryKeyConstraint("name", name="tenants_pkey"),
    )
    _create_events()
    _create_statistics()
    op.create_table(
        "allowances",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("tenant", "digest", "kind")),
        sa.Column("tool", sa.Text(), nullable=True),
        sa.Column("created_at", _TIME, server_default=_NOW, nullable=False),
        sa.PrimaryKeyConstraint("id", name="allowances_pkey"),
        sa.UniqueConstraint("tenant", "digest", name="one_allowance_per_subject"),
    )
    _add_events_of_flagged_turns()
    op.execute(_FILL_STATISTICS)
    op.execute("UPDATE conversations SET has_echo = true WHERE echoes > 0")


def _create_events() -> None:
    op.create_table(
        "events",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("conversation_id", sa.BigInteger(), nullable=False),
        sa.Column("key", sa.LargeBinary(), nullable=False),
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("turn_id", sa.Uuid(), nullable=True),
        sa.Column("user_id", sa.Text(), nullable=True),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("type", "kind", "action")),
        sa.Column("would_have", sa.Text(), nullable=True),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("subjects", JSONB(), server_default=sa.text("'{}'"), nullable=False),
        sa.Column("feedback", JSONB(), nullable=True),
        sa.Column("created_at", _TIME, server_default=_NOW, nullable=False),
        sa.ForeignKeyConstraint(
            ["conversation_id"], ["conversations.id"], name="events_conversation_id_fkey", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="events_pkey"),
        sa.UniqueConstraint("conversation_id", "key", "type", name="one_event_per_cause"),
    )
    op.create_index("events_by_time", "events", ["tenant", "created_at", "id"])
    op.create_index("events_by_type", "events", ["tenant", "type", "created_at", "id"])
    op.create_index("events_by_kind", "events", ["tenant", "kind", "created_at", "id"])
    op.create_index("events_by_session", "events", ["conversation_id", "created_at", "id"])
    op.create_index(
        "events_by_user",
        "events",
        ["tenant", "user_id", "created_at", "id"],
        postgresql_where=sa.text("user_id IS NOT NULL"),
    )
    op.create_table(
        "rejected_drafts",
        sa.Column("event_id", sa.BigInteger(), nullable=False),
        sa.Column("digest", sa.LargeBinary(), nullable=False),
        sa.Column("after_turn_id", sa.Uuid(), nullable=True),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.Column("created_at", _TIME, server_default=_NOW, nullable=False),
        sa.ForeignKeyConstraint(
            ["event_id"], ["events.id"], name="rejected_drafts_event_id_fkey", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["after_turn_id"],
            ["conversation_turns.id"],
            name="rejected_drafts_after_turn_id_fkey",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("event_id", "digest", name="rejected_drafts_pkey"),
    )
    op.create_index("rejected_drafts_by_turn", "rejected_drafts", ["after_turn_id"])


def _create_statistics() -> None:
    counts = ("turns", "echoes", "regenerated", "stopped", "rejected", "replays")
    op.create_table(
        "statistics",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("hour", _TIME, nullable=False),
        sa.Column("kind", sa.Text(), server_default=sa.text("''"), nullable=False),
        sa.Column("is_merged", sa.Boolean(), server_default=sa.text("false"), nullable=False),
        *(sa.Column(name, sa.Integer(), server_default=sa.text("0"), nullable=False) for name in counts),
        sa.Column("tokens_saved", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("cost_cents", sa.Double(), server_default=sa.text("0"), nullable=False),
        sa.PrimaryKeyConstraint("id", name="statistics_pkey"),
    )
    op.create_index("statistics_by_hour", "statistics", ["tenant", "hour"])
    op.create_index("statistics_to_merge", "statistics", ["id"], postgresql_where=sa.text("NOT is_merged"))
    op.create_index(
        "one_merged_row_per_hour",
        "statistics",
        ["tenant", "hour", "kind"],
        unique=True,
        postgresql_where=sa.text("is_merged"),
    )


def _add_events_of_flagged_turns() -> None:
    """Archived turns are left packed, and get none."""
    connection, after = op.get_bind(), UUID(int=0)
    while turns := connection.execute(sa.text(_FLAGGED_TURNS), {"after": after}).all():
        for turn_id, data in turns:
            body = json.loads(data)
            if (echo := body.get("echo", {})).get("is_echo") and echo.get("kind"):
                action = "stopped" if "stopped" in body.get("gateway", {}) else "flagged"
                reason = echo.get("reason", "").replace("\0", "").encode(errors="replace").decode()
                values = {"id": turn_id, "kind": echo["kind"], "action": action, "reason": reason}
                connection.execute(sa.text(_ADD_EVENT), values)
        after = turns[-1].id
