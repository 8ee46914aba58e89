"""OpenAI's routes, at /v1 and below each session."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, Header, Request, Response

from app.errors import InvalidRequest
from app.gateway.answer import Answer, own_completion
from app.gateway.errors import ResponsesApiAsked, SessionIdMissing, TurnInterrupted
from app.gateway.flights import Flight, Flights
from app.gateway.opening import open_or_join
from app.gateway.request import ChatFields, ChatRequest, Options
from app.gateway.responses import answer_response, error_response, flight_response
from app.offload import run_sized
from app.turns.commands import FORGOTTEN_REPLY, is_forget_command
from app.turns.control.forgetting import forget
from app.turns.placement import without_system
from app.upstream.errors import UpstreamNotConfigured, UpstreamProblem
from app.web.auth import bearer_key
from app.web.calls import SessionCall, Writing, caller_of, idempotency_key, services_of, session_ref
from app.web.responses import JsonResponse

_IN_SESSION = "/api/sessions/{sid}/v1"
_OPTION_HEADERS = Options.model_json_schema()["properties"]
_CHAT_SPEC: dict[str, Any] = {
    "requestBody": {
        "required": True,
        "content": {"application/json": {"schema": ChatFields.model_json_schema()}},
    },
    "parameters": [{"name": name, "in": "header", "schema": spec} for name, spec in _OPTION_HEADERS.items()],
}


@asynccontextmanager
async def _drain_on_shutdown(app: FastAPI) -> AsyncIterator[None]:
    app.state.flights = Flights()
    yield
    await app.state.flights.drain(app.state.services.settings.drain_seconds)


router = APIRouter(
    tags=["Gateway"],
    lifespan=_drain_on_shutdown,
    responses={
        "4XX": {"description": "An error in OpenAI's format."},
        "5XX": {"description": "The model's server, or the database, failed."},
    },
)


async def _named_by_header(
    request: Request,
    session_id: Annotated[str | None, Header(alias="X-Session-Id")] = None,
    key: Annotated[str | None, Header(alias="Idempotency-Key")] = None,
) -> SessionCall:
    if not session_id:
        raise SessionIdMissing
    try:
        session_id = session_id.encode("latin-1").decode()  # so that it names the same session as in a URL
    except UnicodeDecodeError:
        raise InvalidRequest("X-Session-Id must be UTF-8.") from None
    return SessionCall(request, services_of(request), session_ref(request, session_id), idempotency_key(key))


@router.post("/v1/chat/completions", openapi_extra=_CHAT_SPEC)
async def chat_completions(call: Annotated[SessionCall, Depends(_named_by_header)]) -> Response:
    """OpenAI's chat completions, in the session that `X-Session-Id` names."""
    return await _chat(call)


@router.post(f"{_IN_SESSION}/chat/completions", openapi_extra=_CHAT_SPEC)
async def session_chat_completions(call: Writing) -> Response:
    """OpenAI's chat completions, for a client whose base URL names the session."""
    return await _chat(call)


@router.get("/v1/models")
@router.get("/v1/models/{name:path}", include_in_schema=False)
@router.get(f"{_IN_SESSION}/models", include_in_schema=False)
@router.get(f"{_IN_SESSION}/models/{{name:path}}", include_in_schema=False)
async def list_models(request: Request) -> Response:
    """The upstream's models."""
    try:
        name = request.path_params.get("name") or None
        return JsonResponse(await services_of(request).upstream.models(name, _caller_key(request)))
    except UpstreamProblem as problem:
        return error_response(problem)


@router.api_route("/v1/responses{rest:path}", methods=["GET", "POST"], include_in_schema=False)
@router.api_route(f"{_IN_SESSION}/responses{{rest:path}}", methods=["GET", "POST"], include_in_schema=False)
async def refuse_responses() -> None:
    raise ResponsesApiAsked


async def _chat(call: SessionCall) -> Response:
    request, services = call.request, call.services
    data = await request.body()
    headers = {name: value for name in _OPTION_HEADERS if (value := request.headers.get(name))}
    chat = await run_sized(len(data), partial(ChatRequest.parse, data, headers))
    if any(map(is_forget_command, without_system(chat.fields.messages)[-1:])):
        return answer_response(chat, await _forget(call, chat))
    if not services.upstream.is_configured:
        return error_response(UpstreamNotConfigured())
    turn = await open_or_join(call, chat)
    if not turn.replayed:
        flights: Flights = request.app.state.flights
        return await flight_response(chat, flights.add(Flight(services, chat, turn, _caller_key(request))))
    try:
        return answer_response(chat, await Answer.replay(services.database, turn))
    except TurnInterrupted as problem:
        return error_response(problem)


async def _forget(call: SessionCall, chat: ChatRequest) -> Answer:
    written = await call.services.writer.write(call.ref, forget, call.retry("/forget"), create=True)
    completion = own_completion({"role": "assistant", "content": FORGOTTEN_REPLY}, chat.fields.model)
    return Answer(completion, replayed=written.replayed)


def _caller_key(request: Request) -> str | None:
    """Outside open mode the bearer key is Antiecho's own, and must never leave."""
    if not caller_of(request).is_open_mode:
        return None
    return bearer_key(dict(request.scope["headers"]).get(b"authorization", b"")).decode("latin-1")
