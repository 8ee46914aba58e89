from typing import Annotated, Any
from uuid import UUID

from pydantic import Field
from typing_extensions import TypedDict

from app.memory.summaries.service import SummaryJson
from app.messages.fields import RequestModel
from app.storage.repositories.overviews import Totals
from app.turns.schemas import Outcome


class SessionItem(TypedDict):
    session_id: str
    user_ids: list[str]
    turn_count: int
    head_id: str | None
    archived: bool
    totals: Totals
    created_at: str
    last_turn_at: str | None


class Waiting(TypedDict):
    status: str
    since: str


class SessionJson(SessionItem):
    version: int
    open_turn_id: str | None
    waiting: list[Waiting]
    pending_jobs: int
    parked_jobs: int
    summary: SummaryJson | None
    policy: dict[str, Any]
    undo_until: str | None


class Flags(Outcome):
    ignored_turn_ids: list[str]


class HeadMoved(Outcome):
    head_id: str | None


class TurnIds(RequestModel):
    turn_ids: list[Annotated[UUID, Field(strict=False)]] = Field(max_length=10_000)


class Listing(RequestModel):
    limit: Annotated[int, Field(ge=1, le=1000)] | None = None
    after: Annotated[str, Field(pattern=r"^[1-9][0-9]{0,8}$")] | None = None


class Listed(TypedDict):
    id: str
    turn_number: int
    label: str
    tokens: int
    ignored: bool
