from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, Any, TypeVar
from uuid import UUID

from fastapi import Body, Query, Response
from pydantic import Field, ValidationError

from app.errors import InvalidRequest, describe_invalid
from app.messages.fields import JsonObject, NoFields, RequestModel
from app.messages.shapes import Message
from app.policy import Name
from app.retention import erasing, forgetting, popping
from app.retention.errors import ToolNotFound
from app.sessions import branches, tools
from app.storage.database import Connection
from app.storage.paging import Page
from app.storage.repositories.sessions import Session
from app.turns.commit import Retry
from app.turns.schemas import Outcome, TurnName
from app.web.calls import SessionCall, Writing
from app.web.responses import JsonResponse, write_response
from app.web.routing import json_router

router = json_router("Control over memory", prefix="/api")

Arguments = TypeVar("Arguments", bound=RequestModel)
ThreadName = Annotated[Name | None, Query(description="The name of a thread. Default: the head's thread.")]


class HeadRequest(RequestModel):
    turn_id: TurnName


class ForgetRequest(RequestModel):
    keep_last: int = Field(0, ge=0, le=2**31 - 1, description="Turns of the active branch that stay.")


@router.post("/sessions/{sid}/head", response_model=branches.HeadMoved)
async def move_head(call: Writing, body: HeadRequest) -> Response:
    """Makes the branch that ends at this turn the active one."""
    return await _write(call, partial(branches.move_head, name=body.turn_id), "head", str(body.turn_id))


@router.post("/sessions/{sid}/pop", response_model=Message | None)
async def pop_message(call: Writing, body: NoFields | None = None, thread: ThreadName = None) -> Response:
    """Takes back the last visible message and returns it, or null if there is none."""
    services = call.services
    operation = partial(popping.pop, history=services.history, digests=await services.database.digests())
    quote, replayed = await services.writer.write(
        call.ref, operation, _retry(call, thread, "pop"), thread=thread
    )
    return write_response(quote and quote["content"], replayed)


@router.delete("/sessions/{sid}/turns/{turn_id}", response_model=Outcome)
async def delete_turn(call: Writing, turn_id: UUID) -> Response:
    """Erases one turn. Its children join its parent."""
    return await _write(call, partial(erasing.delete_turn, turn_id=turn_id), "delete", str(turn_id))


@router.post("/sessions/{sid}/ignore", response_model=branches.Flags)
async def ignore_turns(call: Writing, body: tools.TurnIds) -> Response:
    """Leaves turns out of the active branch's context, summaries, recall and echo checks."""
    return await _flag(call, branches.set_ignored, body, ignored=True)


@router.post("/sessions/{sid}/unignore", response_model=branches.Flags)
async def unignore_turns(call: Writing, body: tools.TurnIds) -> Response:
    return await _flag(call, branches.set_ignored, body, ignored=False)


@router.post("/sessions/{sid}/forget", response_model=forgetting.Forgotten)
async def forget(call: Writing, body: ForgetRequest | None = None) -> Response:
    """Hides all but the last turns at once, and erases them after the undo window."""
    keep_last = body.keep_last if body else 0
    return await _write(call, partial(forgetting.forget, keep_last=keep_last), "forget", keep_last)


@router.post("/sessions/{sid}/forget/undo", response_model=forgetting.Restored)
async def undo_forget(call: Writing, body: NoFields | None = None) -> Response:
    """Shows the last forget's turns again, in place."""
    return await _write(call, forgetting.undo_forget, "undo")


@router.delete("/sessions/{sid}", response_model=Outcome)
async def erase_session(call: Writing) -> Response:
    """Erases every turn now, with no undo. The id and the policy stay."""
    return await _write(call, erasing.erase_session, "erase")


@router.get("/tools", response_model=Page[dict[str, Any]])
async def list_tools() -> Response:
    """Tools with which an agent manages its own context, in the form of OpenAI's `tools`."""
    return JsonResponse({"items": tools.TOOLS, "next": None})


@router.post("/sessions/{sid}/tools/{name}", response_model=Page[tools.Listed] | branches.Flags)
async def run_tool(
    call: Writing,
    name: str,
    arguments: Annotated[JsonObject | None, Body()] = None,
    thread: ThreadName = None,
) -> Response:
    """The body is the call's arguments, and the response is its result."""
    if name == "list_context":
        listing = _checked(tools.Listing, arguments)
        return JsonResponse(await tools.list_context(call.services.history, call.ref, listing, thread))
    if name in ("ignore_context", "unignore_context"):
        named = _checked(tools.TurnIds, arguments)
        return await _flag(call, tools.ignore_context, named, ignored=name == "ignore_context", thread=thread)
    raise ToolNotFound


def _checked(model: type[Arguments], arguments: dict[str, Any] | None) -> Arguments:
    try:
        return model.model_validate(arguments or {})
    except ValidationError as error:
        raise InvalidRequest(describe_invalid(error.errors())) from None


async def _flag(
    call: SessionCall,
    operation: Callable[..., Awaitable[Any]],
    named: tools.TurnIds,
    ignored: bool,
    thread: str | None = None,
) -> Response:
    flag = partial(operation, turn_ids=named.turn_ids, ignored=ignored)
    return await _write(call, flag, "ignore", ignored, sorted(map(str, named.turn_ids)), thread=thread)


async def _write(
    call: SessionCall,
    operation: Callable[[Connection, Session], Awaitable[Any]],
    *request: Any,
    thread: str | None = None,
) -> Response:
    retry = _retry(call, thread, *request)
    return write_response(*await call.services.writer.write(call.ref, operation, retry, thread=thread))


def _retry(call: SessionCall, thread: str | None, *request: Any) -> Retry | None:
    return call.retry(*request) if thread is None else call.retry(*request, thread)
