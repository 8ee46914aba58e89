from fastapi import APIRouter, Request, Response

from app.web.calls import services_of
from app.web.responses import JsonResponse

router = APIRouter(tags=["Operations"])


@router.get("/healthz")
async def is_alive() -> dict[str, str]:
    return {"status": "ok"}


@router.get("/readyz")
async def is_ready(request: Request) -> Response:
    """200 once Postgres answers. Requests are served without Redis or the embedding model."""
    services = services_of(request)
    await services.database.execute("SELECT 1")
    return JsonResponse(
        {
            "status": "ready",
            "redis": await services.redis.is_reachable(),
            "embeddings": services.embeddings.available,
        }
    )
