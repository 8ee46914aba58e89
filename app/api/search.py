from fastapi import Request, Response

from app.sessions.schemas import Found, SearchRequest
from app.sessions.search import search
from app.storage.paging import Page
from app.web.calls import caller_of, services_of
from app.web.responses import JsonResponse
from app.web.routing import json_router

router = json_router("Context", prefix="/api")


@router.post("/search", response_model=Page[Found])
async def search_turns(request: Request, body: SearchRequest) -> Response:
    """Passages of a session or of a user's turns, best first. None is ignored, forgotten or erased."""
    services = services_of(request)
    return JsonResponse(await search(services.history, services.recall, caller_of(request).tenant, body))
