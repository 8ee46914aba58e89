"""The console's page, and the two reads that only it needs."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from typing_extensions import TypedDict

from app.console.assets import asset_response
from app.console.excerpt import ExcerptRange, read_excerpt
from app.web.calls import Reading, caller_of, services_of
from app.web.responses import JsonResponse

router = APIRouter(include_in_schema=False)


class ServerJson(TypedDict):
    tenant: str
    has_keys: bool
    has_upstream: bool


@router.api_route("/", methods=["GET", "HEAD"])
async def get_page(request: Request) -> Response:
    return asset_response(request, "index.html")


@router.get("/console/{name:path}")
async def get_asset(request: Request, name: str) -> Response:
    return asset_response(request, name)


@router.get("/api/console")
async def describe_server(request: Request) -> ServerJson:
    caller = caller_of(request)
    return {
        "tenant": caller.tenant,
        "has_keys": not caller.is_open_mode,
        "has_upstream": services_of(request).settings.upstream_url is not None,
    }


@router.get("/api/sessions/{sid}/excerpt")
async def get_excerpt(call: Reading, wanted: Annotated[ExcerptRange, Query()]) -> Response:
    return JsonResponse(await read_excerpt(call.services.history, call.ref, wanted))
