"""Sessions, turns, keys and jobs."""

import secrets

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.execute("CREATE EXTENSION IF NOT EXISTS vector")
    op.create_table(
        "api_keys",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("sha256", sa.LargeBinary(), nullable=False),
        sa.Column("prefix", sa.Text(), nullable=False),
        sa.Column("is_admin", sa.Boolean(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.Column("revoked_at", sa.DateTime(timezone=True), nullable=True),
        sa.PrimaryKeyConstraint("id", name="api_keys_pkey"),
        sa.UniqueConstraint("sha256", name="one_row_per_api_key"),
    )
    op.create_table(
        "cleanup_runs",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("key_digest", sa.LargeBinary(), nullable=True),
        sa.Column("retention_days", sa.Integer(), nullable=True),
        sa.Column("dry_run", sa.Boolean(), nullable=False),
        sa.Column("report", postgresql.JSONB(), nullable=True),
        sa.Column("created_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.Column("finished_at", sa.DateTime(timezone=True), nullable=True),
        sa.PrimaryKeyConstraint("id", name="cleanup_runs_pkey"),
        sa.UniqueConstraint("key_digest", name="one_cleanup_per_key"),
    )
    op.create_table(
        "conversations",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("session_id", sa.Text(), nullable=False),
        sa.Column("version", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("next_number", sa.Integer(), server_default=sa.text("1"), nullable=False),
        sa.Column("head_id", sa.Uuid(), nullable=True),
        sa.Column("policy", postgresql.JSONB(), server_default=sa.text("'{}'"), nullable=False),
        sa.Column("turn_count", sa.Integer(), server_default=sa.text("0"), nullable=False),
        sa.Column("tokens", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("cost_cents", sa.Double(), server_default=sa.text("0"), nullable=False),
        sa.Column("echoes", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("replays", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("tokens_saved", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.Column("last_turn_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("archived_at", sa.DateTime(timezone=True), nullable=True),
        sa.PrimaryKeyConstraint("id", name="conversations_pkey"),
        sa.UniqueConstraint("tenant", "session_id", name="one_conversation_per_session"),
    )
    op.create_table(
        "jobs",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("target", sa.BigInteger(), nullable=False),
        sa.Column("generation", sa.BigInteger(), server_default=sa.text("1"), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.Column("run_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.Column("claims", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("attempts", sa.Integer(), server_default=sa.text("0"), nullable=False),
        sa.Column("parked_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("last_error", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id", name="jobs_pkey"),
        sa.UniqueConstraint("target", "kind", name="one_job_per_target"),
    )
    op.create_index("jobs_due", "jobs", ["run_at"], postgresql_where=sa.text("parked_at IS NULL"))
    op.create_table(
        "secrets",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("value", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("name", name="secrets_pkey"),
    )
    op.create_table(
        "archive_blocks",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("conversation_id", sa.BigInteger(), nullable=False),
        sa.Column("codec", sa.Text(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["conversation_id"], ["conversations.id"], name="archive_blocks_conversation_id_fkey"
        ),
        sa.PrimaryKeyConstraint("id", name="archive_blocks_pkey"),
    )
    op.create_index("archive_blocks_by_conversation", "archive_blocks", ["conversation_id"])
    op.create_table(
        "conversation_turns",
        sa.Column("id", sa.Uuid(), nullable=False),
        sa.Column("conversation_id", sa.BigInteger(), nullable=False),
        sa.Column("turn_number", sa.Integer(), nullable=False),
        sa.Column("parent_id", sa.Uuid(), nullable=True),
        sa.Column("depth", sa.Integer(), nullable=False),
        sa.Column("on_path", sa.Boolean(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("lease_digest", sa.LargeBinary(), nullable=True),
        sa.Column("lease_seconds", sa.Double(), nullable=True),
        sa.Column("lease_expires_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("ignore_set_id", sa.BigInteger(), nullable=True),
        sa.Column("forget_id", sa.BigInteger(), nullable=True),
        sa.Column("superseded_by", sa.Uuid(), nullable=True),
        sa.Column("body", sa.LargeBinary(), nullable=True),
        sa.Column("archive_id", sa.BigInteger(), nullable=True),
        sa.Column("image_hashes", postgresql.ARRAY(sa.LargeBinary()), nullable=False),
        sa.Column("user_input_hash", sa.LargeBinary(), nullable=False),
        sa.Column("agent_response_hash", sa.LargeBinary(), nullable=True),
        sa.Column("reply_hash", sa.LargeBinary(), nullable=True),
        sa.Column("message_digests", postgresql.ARRAY(sa.BigInteger()), nullable=False),
        sa.Column("tokens", sa.Integer(), nullable=False),
        sa.Column("tokens_through", sa.BigInteger(), nullable=False),
        sa.Column("messages_through", sa.BigInteger(), nullable=False),
        sa.Column("cost_cents", sa.Double(), nullable=True),
        sa.Column("processing_time_ms", sa.BigInteger(), nullable=True),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("opened_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("completed_at", sa.DateTime(timezone=True), nullable=True),
        sa.CheckConstraint("status = 'COMPLETED' OR NOT on_path", name="only_completed_turns_are_active"),
        sa.CheckConstraint("status IN ('PROCESSING', 'COMPLETED', 'FAILED')", name="status_is_known"),
        sa.CheckConstraint("(body IS NULL) <> (archive_id IS NULL)", name="body_is_in_one_place"),
        sa.ForeignKeyConstraint(
            ["conversation_id"], ["conversations.id"], name="conversation_turns_conversation_id_fkey"
        ),
        sa.PrimaryKeyConstraint("id", name="conversation_turns_pkey"),
        sa.UniqueConstraint("conversation_id", "turn_number", name="one_turn_per_number"),
    )
    op.create_index(
        "one_active_turn_per_depth",
        "conversation_turns",
        ["conversation_id", "depth"],
        unique=True,
        postgresql_where=sa.text("on_path"),
    )
    op.create_index(
        "one_open_turn_per_session",
        "conversation_turns",
        ["conversation_id"],
        unique=True,
        postgresql_where=sa.text("status = 'PROCESSING'"),
    )
    op.create_index(
        "remembered_path",
        "conversation_turns",
        ["conversation_id", "depth"],
        postgresql_where=sa.text("on_path AND forget_id IS NULL"),
    )
    op.create_index(
        "turns_by_reply",
        "conversation_turns",
        ["conversation_id", "reply_hash", "depth"],
        postgresql_where=sa.text("reply_hash IS NOT NULL"),
    )
    op.create_table(
        "forgets",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("conversation_id", sa.BigInteger(), nullable=False),
        sa.Column("erase_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("erased", sa.Boolean(), server_default=sa.text("false"), nullable=False),
        sa.ForeignKeyConstraint(
            ["conversation_id"], ["conversations.id"], name="forgets_conversation_id_fkey"
        ),
        sa.PrimaryKeyConstraint("id", name="forgets_pkey"),
    )
    op.create_index("forgets_by_conversation", "forgets", ["conversation_id", "id"])
    op.create_index("forgets_to_erase", "forgets", ["erase_at"], postgresql_where=sa.text("NOT erased"))
    op.create_table(
        "forgotten_messages",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("conversation_id", sa.BigInteger(), nullable=False),
        sa.Column("digest", sa.BigInteger(), nullable=False),
        sa.Column("forget_id", sa.BigInteger(), nullable=True),
        sa.ForeignKeyConstraint(
            ["conversation_id"], ["conversations.id"], name="forgotten_messages_conversation_id_fkey"
        ),
        sa.PrimaryKeyConstraint("id", name="forgotten_messages_pkey"),
    )
    op.create_index("forgotten_messages_by_digest", "forgotten_messages", ["conversation_id", "digest"])
    op.create_table(
        "idempotency_keys",
        sa.Column("conversation_id", sa.BigInteger(), nullable=False),
        sa.Column("digest", sa.LargeBinary(), nullable=False),
        sa.Column("fingerprint", sa.LargeBinary(), nullable=False),
        sa.Column("turn_id", sa.Uuid(), nullable=True),
        sa.Column("response", sa.LargeBinary(), nullable=True),
        sa.ForeignKeyConstraint(
            ["conversation_id"], ["conversations.id"], name="idempotency_keys_conversation_id_fkey"
        ),
        sa.PrimaryKeyConstraint("conversation_id", "digest", name="one_write_per_key"),
    )
    op.create_table(
        "ignore_sets",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("conversation_id", sa.BigInteger(), nullable=False),
        sa.Column("turn_ids", postgresql.ARRAY(sa.Uuid()), nullable=False),
        sa.ForeignKeyConstraint(
            ["conversation_id"], ["conversations.id"], name="ignore_sets_conversation_id_fkey"
        ),
        sa.PrimaryKeyConstraint("id", name="ignore_sets_pkey"),
    )
    op.create_index("ignore_sets_by_conversation", "ignore_sets", ["conversation_id"])
    op.create_table(
        "images",
        sa.Column("conversation_id", sa.BigInteger(), nullable=False),
        sa.Column("sha256", sa.LargeBinary(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["conversation_id"], ["conversations.id"], name="images_conversation_id_fkey"
        ),
        sa.PrimaryKeyConstraint("conversation_id", "sha256", name="images_pkey"),
    )
    op.create_table(
        "waiters",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("conversation_id", sa.BigInteger(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(
            ["conversation_id"], ["conversations.id"], name="waiters_conversation_id_fkey"
        ),
        sa.PrimaryKeyConstraint("id", name="waiters_pkey"),
    )
    op.create_index("waiters_in_line", "waiters", ["conversation_id", "id"])
    op.execute(f"INSERT INTO secrets VALUES ('digests', decode('{secrets.token_hex(32)}', 'hex'))")
