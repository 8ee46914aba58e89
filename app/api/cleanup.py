from fastapi import Request, Response
from pydantic import Field

from app.messages.fields import RequestModel
from app.policy import RetentionDays
from app.turns.control.cleanup_jobs import CleanupJob, get_cleanup, start_cleanup
from app.web.calls import KeyHeader, idempotency_key, services_of
from app.web.responses import JsonResponse, write_response
from app.web.routing import json_router

router = json_router("Operations", prefix="/api/admin")


class CleanupRequest(RequestModel):
    retention_days: RetentionDays | None = Field(
        None, description="Archive sessions idle for this long; 0 means all. Default: each session's policy."
    )
    dry_run: bool = False


@router.post("/cleanup", status_code=202, response_model=CleanupJob)
async def clean_up(request: Request, body: CleanupRequest | None = None, key: KeyHeader = None) -> Response:
    """Has a worker erase expired forgets and archive idle sessions, of all tenants. Needs an admin key."""
    services, body = services_of(request), body or CleanupRequest()
    job, replayed = await start_cleanup(
        services.database, body.retention_days, body.dry_run, idempotency_key(key)
    )
    services.nudger.nudge()
    response = write_response(job, replayed, 202)
    response.headers["Location"] = f"/api/admin/jobs/{job['id']}"
    return response


@router.get("/jobs/{job_id}", response_model=CleanupJob)
async def get_job(request: Request, job_id: str) -> Response:
    """A cleanup's status, and its report so far. Needs an admin key."""
    return JsonResponse(await get_cleanup(services_of(request).database, job_id))
