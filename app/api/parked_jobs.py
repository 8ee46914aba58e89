from typing import Annotated

from fastapi import Query, Request, Response
from pydantic import Field
from typing_extensions import TypedDict

from app.jobs import backlog
from app.messages.fields import RequestModel
from app.turns.paging import Page, Paging
from app.turns.view import timestamp
from app.web.calls import services_of
from app.web.responses import JsonResponse
from app.web.routing import json_router

router = json_router("Operations", prefix="/api/admin/parked-jobs")


class ParkedJobJson(TypedDict):
    id: int
    kind: str
    tenant: str | None
    session_id: str | None
    error: str
    parked_at: str


class RetryRequest(RequestModel):
    ids: list[Annotated[int, Field(ge=1, lt=2**63)]] | None = Field(
        None, max_length=1000, description="Default: every parked job."
    )


class Retried(TypedDict):
    retried: list[int]


@router.get("", response_model=Page[ParkedJobJson])
async def list_parked_jobs(request: Request, paging: Annotated[Paging, Query()]) -> Response:
    """Jobs of all tenants that failed too often. Needs an admin key."""
    database = services_of(request).database
    jobs = await backlog.page_of_parked_jobs(database, paging.sql("jobs.id", "$2"), paging.bound)
    items = [job._asdict() | {"parked_at": timestamp(job.parked_at)} for job in jobs]
    return JsonResponse(paging.page(items, [job.id for job in jobs]))


@router.post("/retry", response_model=Retried)
async def retry_parked_jobs(request: Request, body: RetryRequest) -> Response:
    """Queues them again, and names those that were parked. Needs an admin key."""
    services = services_of(request)
    retried = await backlog.retry_parked(services.database, body.ids)
    services.nudger.nudge()
    return JsonResponse({"retried": retried})
