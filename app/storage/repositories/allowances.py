"""The replies and tools that a tenant's operator has marked as fine."""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from app.storage.database import Executor
from app.storage.paging import Paging
from app.storage.repositories.events import Subjects


class Allowance(NamedTuple):
    id: int
    kind: str
    tool: str | None
    digest: str
    created_at: datetime


async def allow(executor: Executor, tenant: str, kind: str, subjects: Subjects) -> None:
    await executor.execute(
        "INSERT INTO allowances (tenant, kind, digest, tool) SELECT $1, $2, * FROM jsonb_each_text($3)"
        " ON CONFLICT DO NOTHING",
        tenant,
        kind,
        subjects,
    )


async def count_allowed(executor: Executor, tenant: str, digests: Collection[str]) -> int:
    query = "SELECT count(*) FROM allowances WHERE tenant = $1 AND digest = ANY($2)"
    return int(await executor.fetchval(query, tenant, list(digests)))


async def list_allowances(executor: Executor, tenant: str, paging: Paging) -> list[Allowance]:
    rows = await executor.fetch(
        f"SELECT {', '.join(Allowance._fields)} FROM allowances"
        f" WHERE tenant = $1 AND {paging.sql('id', '$2')}",
        tenant,
        paging.bound,
    )
    return [Allowance(*row) for row in rows]


async def delete_allowance(executor: Executor, tenant: str, allowance_id: int) -> bool:
    query = "DELETE FROM allowances WHERE tenant = $1 AND id = $2 RETURNING true"
    return bool(await executor.fetchval(query, tenant, allowance_id))
