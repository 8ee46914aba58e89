"""Routers whose JSON bodies are read by Antiecho's own codec, whatever the Content-Type says."""

from collections.abc import Callable, Coroutine, Iterable
from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute
from starlette.types import ASGIApp, Receive, Scope, Send

from app.messages import codec
from app.offload import run_sized
from app.web.binding import Binding
from app.web.responses import PROBLEM_TYPE, ProblemJson

_PROBLEM: dict[str, Any] = {
    "model": ProblemJson,
    "description": "A problem, with a stable `code`.",
    "content": {PROBLEM_TYPE: {"schema": {"$ref": "#/components/schemas/ProblemJson"}}},
}


class _JsonRoute(APIRoute):
    """`curl -d` labels JSON as a form. Cross-site forms are kept out by the Origin check and by keys."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        if self.body_field is None:
            return super().get_route_handler()
        binding = Binding(self.endpoint, self.param_convertors, self.body_field.name)

        async def handle(request: Request) -> Response:
            # A field that is left out has its default, so an empty body is an empty object.
            data = await request.body() or b"{}"
            body = await run_sized(len(data), partial(codec.parse, data))
            response: Response = await self.endpoint(**binding.arguments(request, body))
            return response

        return handle


class StraightToJsonRoutes:
    """Spares busy routes FastAPI's exit stacks and nested routers. `Observation` answers their errors."""

    def __init__(self, app: ASGIApp, routers: Iterable[APIRouter]) -> None:
        self._app = app
        self._routes = [
            (route, route.get_route_handler())
            for router in routers
            for route in router.routes
            if isinstance(route, _JsonRoute) and route.body_field and route.methods == {"POST"}
        ]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") == "POST":
            for route, handle in self._routes:
                if match := route.path_regex.match(scope["path"]):
                    scope["route"], scope["path_params"] = route, match.groupdict()
                    response = await handle(Request(scope, receive))
                    await response(scope, receive, send)
                    return
        await self._app(scope, receive, send)


def json_router(tag: str, prefix: str = "/api/sessions/{sid}") -> APIRouter:
    return APIRouter(
        prefix=prefix, tags=[tag], route_class=_JsonRoute, responses={"4XX": _PROBLEM, 503: _PROBLEM}
    )
