from typing import Annotated, Any, Literal
from uuid import UUID

from fastapi import Query, Response
from pydantic import Field

from app.echo.schemas import Verdict
from app.storage.paging import Page, Paging
from app.turns import reading
from app.turns.errors import IdempotencyKeyMissing
from app.turns.reading import TurnJson, TurnResult
from app.turns.schemas import CompleteRequest, EchoCheckRequest, FailRequest, HeartbeatRequest, TurnRequest
from app.web.calls import Reading, SessionCall, Writing
from app.web.responses import JsonResponse, write_response
from app.web.routing import json_router
from app.web.tracing import traced

router = json_router("Turns")


class ThreadPaging(Paging):
    thread: UUID | None = Field(None, description="A thread's id. Default: the head's thread.")


class TurnPaging(ThreadPaging):
    branch: Literal["active", "all"] = "active"


class MessagePaging(ThreadPaging):
    last: int | None = Field(None, ge=0, description="Only this many of the newest.")


@router.post("/turns", status_code=201, response_model=TurnJson)
async def record_turn(call: Writing, body: TurnRequest) -> Response:
    """Records a turn whole, or opens it when `output` is left out. Needs an `Idempotency-Key`."""
    if call.key is None:
        raise IdempotencyKeyMissing
    submit = call.services.recorder.submit(call.ref, call.key, body, call.request.is_disconnected)
    return await _respond(call, await traced(call, submit, body.earlier_echoes), 201)


@router.post("/turns/{turn_id}/complete", response_model=TurnJson)
async def complete_turn(call: Writing, turn_id: UUID, body: CompleteRequest) -> Response:
    """Gives an open turn its output. Repeating it replays."""
    complete = call.services.leases.complete(call.ref, turn_id, body)
    return await _respond(call, await traced(call, complete, body.earlier_echoes))


@router.post("/turns/{turn_id}/fail", response_model=TurnJson)
async def fail_turn(call: Writing, turn_id: UUID, body: FailRequest) -> Response:
    """Frees its thread. The same key opens the turn again."""
    fail = call.services.leases.fail(call.ref, turn_id, body, call.key)
    return await _respond(call, await traced(call, fail))


@router.post("/turns/{turn_id}/heartbeat", response_model=TurnJson)
async def renew_lease(call: Writing, turn_id: UUID, body: HeartbeatRequest) -> Response:
    """Starts the lease's time afresh."""
    return await _respond(call, await call.services.leases.heartbeat(call.ref, turn_id, body.lease_id))


@router.get("/threads", response_model=Page[reading.ThreadJson])
async def list_threads(call: Reading, paging: Annotated[Paging, Query()]) -> Response:
    """The session's lines of conversation. Read one with `GET …/turns?thread=ID`."""
    return JsonResponse(await reading.list_threads(call.services.history, call.ref, paging))


@router.get("/turns", response_model=Page[TurnJson])
async def list_turns(call: Reading, paging: Annotated[TurnPaging, Query()]) -> Response:
    """The active branch, or with `branch=all` every thread's whole tree, open and failed turns included."""
    return JsonResponse(
        await reading.list_turns(
            call.services.history, call.ref, paging, paging.branch == "all", paging.thread
        )
    )


@router.get("/turns/{turn_id}", response_model=TurnJson)
async def get_turn(call: Reading, turn_id: UUID) -> Response:
    return JsonResponse(await reading.get_turn(call.services.history, call.ref, turn_id))


@router.get("/messages", response_model=Page[dict[str, Any]])
async def list_messages(call: Reading, paging: Annotated[MessagePaging, Query()]) -> Response:
    """The active branch's visible messages, uncompacted. One page, unless `limit` is given."""
    messages = await reading.visible_messages(call.services.history, call.ref, paging.last, paging.thread)
    if "limit" not in call.request.query_params:
        paging.limit = len(messages)
    return JsonResponse(paging.page_of_list(messages))


@router.post("/echo-check", response_model=Verdict)
async def check_echo(call: Reading, body: EchoCheckRequest) -> Response:
    """Judges a draft against the active branch, and stores nothing."""
    return JsonResponse((await call.services.previews.echo_check(call.ref, body)).model_dump())


async def _respond(call: SessionCall, result: TurnResult, status: int = 200) -> Response:
    return write_response(await result.to_json(call.services.history), result.replayed, status)
