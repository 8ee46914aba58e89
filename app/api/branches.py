"""Routes that choose what a model sees: the head, ignored turns, and the tools for both."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, Any, TypeVar

from fastapi import Body, Response
from pydantic import ValidationError

from app.api.writes import ThreadName, write
from app.errors import InvalidRequest, describe_invalid
from app.messages.fields import JsonObject, RequestModel
from app.sessions import branches, search, tools
from app.sessions.errors import ToolNotFound
from app.sessions.schemas import (
    Flags,
    Found,
    HeadMoved,
    Listed,
    Listing,
    ReadArguments,
    SearchArguments,
    TurnIds,
    TurnText,
)
from app.storage.paging import Page
from app.turns.schemas import TurnName
from app.web.calls import SessionCall, Writing
from app.web.responses import JsonResponse, write_response
from app.web.routing import json_router

router = json_router("Control over memory", prefix="/api")

Arguments = TypeVar("Arguments", bound=RequestModel)


class HeadRequest(RequestModel):
    turn_id: TurnName


@router.post("/sessions/{sid}/head", response_model=HeadMoved)
async def move_head(call: Writing, body: HeadRequest) -> Response:
    """Makes the branch that ends at this turn the active one."""
    return write_response(
        *await write(call, partial(branches.move_head, name=body.turn_id), "head", str(body.turn_id))
    )


@router.post("/sessions/{sid}/ignore", response_model=Flags)
async def ignore_turns(call: Writing, body: TurnIds) -> Response:
    """Leaves turns out of the active branch's context, summaries, recall and echo checks."""
    return await _flag(call, branches.set_ignored, body, ignored=True)


@router.post("/sessions/{sid}/unignore", response_model=Flags)
async def unignore_turns(call: Writing, body: TurnIds) -> Response:
    return await _flag(call, branches.set_ignored, body, ignored=False)


@router.get("/tools", response_model=Page[dict[str, Any]])
async def list_tools() -> Response:
    """Tools with which an agent manages its own context, in the form of OpenAI's `tools`."""
    return JsonResponse({"items": tools.TOOLS, "next": None})


@router.post("/sessions/{sid}/tools/{name}", response_model=Page[Listed] | Flags | Page[Found] | TurnText)
async def run_tool(
    call: Writing,
    name: str,
    arguments: Annotated[JsonObject | None, Body()] = None,
    thread: ThreadName = None,
) -> Response:
    """The body is the call's arguments, and the response is its result."""
    if name == "list_context":
        listing = _checked(Listing, arguments)
        return JsonResponse(await tools.list_context(call.services.history, call.ref, listing, thread))
    if name in ("ignore_context", "unignore_context"):
        named = _checked(TurnIds, arguments)
        return await _flag(call, tools.ignore_context, named, ignored=name == "ignore_context", thread=thread)
    history, recall = call.services.history, call.services.recall
    if name == "search_context":
        wanted = _checked(SearchArguments, arguments)
        return JsonResponse(await search.search_context(history, recall, call.ref, wanted, thread))
    if name == "read_context":
        return JsonResponse(await search.read_context(history, call.ref, _checked(ReadArguments, arguments)))
    raise ToolNotFound


def _checked(model: type[Arguments], arguments: dict[str, Any] | None) -> Arguments:
    try:
        return model.model_validate(arguments or {})
    except ValidationError as error:
        raise InvalidRequest(describe_invalid(error.errors())) from None


async def _flag(
    call: SessionCall,
    operation: Callable[..., Awaitable[Any]],
    named: TurnIds,
    ignored: bool,
    thread: str | None = None,
) -> Response:
    flag = partial(operation, turn_ids=named.turn_ids, ignored=ignored)
    return write_response(
        *await write(call, flag, "ignore", ignored, sorted(map(str, named.turn_ids)), thread=thread)
    )
