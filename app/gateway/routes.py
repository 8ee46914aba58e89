"""The providers' routes, at /v1 and below each session."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import quote

from fastapi import APIRouter, FastAPI, Request, Response
from starlette.convertors import StringConvertor, register_url_convertor

from app.errors import InvalidRequest
from app.gateway.errors import ResponsesApiAsked
from app.gateway.headers import forwarded, returned
from app.gateway.in_flight import InFlightRequests
from app.gateway.protocols.base import Protocol
from app.gateway.protocols.chat import ChatCompletions
from app.gateway.request import OPTION_HEADERS, GatewayRequest
from app.gateway.response import error_headers
from app.gateway.service import GatewayCall
from app.llm.client import Upstream
from app.llm.errors import UpstreamProblem
from app.web.calls import services_of
from app.web.responses import JsonResponse, openai_error

PROTOCOLS = (ChatCompletions(),)

_IN_SESSION = "/api/sessions/{sid}"
_ANY_BASE = "/{base:provider_base}"


class _ProviderBase(StringConvertor):
    """What clients put before a route's own path. Azure's add `openai`, and a deployment."""

    regex = r"(?:(?:v1(?:/openai)?|openai(?:/v1)?)(?:/deployments/[^/]+)?)"


register_url_convertor("provider_base", _ProviderBase())


@asynccontextmanager
async def _drain_on_shutdown(app: FastAPI) -> AsyncIterator[None]:
    app.state.in_flight = InFlightRequests(app.state.services)
    yield
    await app.state.in_flight.drain()


router = APIRouter(
    tags=["Gateway"],
    lifespan=_drain_on_shutdown,
    responses={
        "4XX": {"description": "An error in the protocol's own format."},
        "5XX": {"description": "The model's server, or the database, failed."},
    },
)


def _endpoint_of(protocol: Protocol) -> Callable[[Request], Awaitable[Response]]:
    async def call_model(http: Request) -> Response:
        services = services_of(http)
        path = _upstream_path(http, protocol.upstream(services), protocol.path)
        request = await GatewayRequest.read(http, protocol, path)
        return await GatewayCall(services, http.app.state.in_flight, request).respond()

    return call_model


def _add_routes(protocol: Protocol) -> None:
    endpoint, name = _endpoint_of(protocol), protocol.path.replace("/", "_")
    spec: dict[str, Any] = {
        "requestBody": {
            "required": True,
            "content": {"application/json": {"schema": protocol.schema.model_json_schema()}},
        },
        "parameters": [
            {"name": header, "in": "header", "schema": schema}
            for header, schema in (OPTION_HEADERS | {"Idempotency-Key": {"type": "string"}}).items()
        ],
    }
    router.post(f"/v1/{protocol.path}", name=name, description=protocol.__doc__, openapi_extra=spec)(endpoint)
    sid = {"name": "sid", "in": "path", "required": True, "schema": {"type": "string"}}
    router.post(
        f"{_IN_SESSION}/v1/{protocol.path}",
        name=f"session_{name}",
        description="The same, for a client whose base URL names the session.",
        openapi_extra=spec | {"parameters": [sid, *spec["parameters"]]},
    )(endpoint)
    for prefix in ("", _IN_SESSION):
        router.post(f"{prefix}{_ANY_BASE}/{protocol.path}", include_in_schema=False)(endpoint)


for _protocol in PROTOCOLS:
    _add_routes(_protocol)


@router.get("/v1/models")
@router.get(f"{_ANY_BASE}/models", include_in_schema=False)
@router.get(f"{_ANY_BASE}/models/{{name:path}}", include_in_schema=False)
@router.get(f"{_IN_SESSION}{_ANY_BASE}/models", include_in_schema=False)
@router.get(f"{_IN_SESSION}{_ANY_BASE}/models/{{name:path}}", include_in_schema=False)
async def list_models(http: Request) -> Response:
    """The upstream's models."""
    upstream, name = services_of(http).upstream, http.path_params.get("name")
    if name and {".", ".."} & set(name.split("/")):
        raise InvalidRequest("That is not the name of a model. List them with GET /v1/models.")
    try:
        path = _upstream_path(http, upstream, f"models/{quote(name, safe='/:')}" if name else "models")
        async with upstream.send(forwarded(http, upstream, path, b"")) as answer:
            response = Response(await answer.read(), answer.status)
    except UpstreamProblem as problem:
        return JsonResponse(openai_error(problem), problem.status, error_headers(problem))
    response.raw_headers += returned(answer.headers)
    return response


@router.api_route("/v1/responses{rest:path}", methods=["GET", "POST"], include_in_schema=False)
@router.api_route(
    f"{_IN_SESSION}/v1/responses{{rest:path}}", methods=["GET", "POST"], include_in_schema=False
)
async def refuse_responses() -> None:
    raise ResponsesApiAsked


def _upstream_path(http: Request, upstream: Upstream, path: str) -> str:
    """A deployment goes on only to an Azure address that has them. Any other takes the body's `model`."""
    deployment = http.path_params.get("base", "").partition("/deployments/")[2]
    if deployment.strip(".") and upstream.base_path.endswith("/openai"):
        return f"deployments/{quote(deployment, safe='')}/{path}"
    return path
