from functools import partial
from typing import Annotated

from fastapi import Query, Request, Response
from pydantic import Field

from app.messages.fields import JsonObject, RequestModel
from app.sessions import service
from app.sessions.schemas import SessionItem, SessionJson
from app.storage.paging import Page, Paging
from app.storage.repositories.overviews import TenantTotals, tenant_totals
from app.web.calls import Reading, Writing, caller_of, services_of
from app.web.responses import JsonResponse, write_response
from app.web.routing import json_router

router = json_router("Sessions", prefix="/api")


class SessionPaging(Paging):
    search: str = Field("", max_length=255, pattern=r"^[^\x00]*$", description="Part of a session's id.")


class SessionPatch(RequestModel):
    policy: JsonObject = Field(description="Keys to override. A null takes one back to the server's default.")


@router.get("/sessions", response_model=Page[SessionItem])
async def list_sessions(request: Request, paging: Annotated[SessionPaging, Query()]) -> Response:
    history, tenant = services_of(request).history, caller_of(request).tenant
    return JsonResponse(await service.list_sessions(history, tenant, paging, paging.search))


@router.get("/totals", response_model=TenantTotals)
async def get_totals(request: Request) -> Response:
    """The sums over all of the tenant's sessions."""
    return JsonResponse(await tenant_totals(services_of(request).database, caller_of(request).tenant))


@router.get("/sessions/{sid}", response_model=SessionJson)
async def get_session(call: Reading) -> Response:
    return JsonResponse(await service.get_session(call.services.history, call.ref))


@router.patch("/sessions/{sid}", response_model=SessionJson)
async def set_policy(call: Writing, body: SessionPatch) -> Response:
    """Overrides the server's policy for this session, and creates the session if need be."""
    operation = partial(service.set_policy, overrides=service.checked_overrides(body.policy))
    written = await call.services.writer.write(
        call.ref, operation, call.retry("policy", body.policy), create=True
    )
    return write_response(await service.get_session(call.services.history, call.ref), written.replayed)
