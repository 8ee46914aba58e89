"""Routers whose JSON bodies are read by Antiecho's own codec, whatever the Content-Type says."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute
from starlette.datastructures import Headers

from app.messages import codec
from app.offload import run_sized
from app.web.responses import PROBLEM_TYPE, ProblemJson

_PROBLEM: dict[str, Any] = {
    "model": ProblemJson,
    "description": "A problem, with a stable `code`.",
    "content": {PROBLEM_TYPE: {"schema": {"$ref": "#/components/schemas/ProblemJson"}}},
}


class _ParsedRequest(Request):
    """`curl -d` labels JSON as a form. Cross-site forms are kept out by the Origin check and by keys."""

    async def parse(self) -> None:
        # A field that is left out has its default, so an empty body is an empty object.
        self._body = await self.body() or b"{}"
        self._json = await run_sized(len(self._body), lambda: codec.parse(self._body))
        others = [header for header in self.scope["headers"] if header[0] != b"content-type"]
        self._headers = Headers(raw=[*others, (b"content-type", b"application/json")])


class _JsonRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        if self.body_field is None:
            return handle

        async def parse_and_handle(request: Request) -> Response:
            parsed = _ParsedRequest(request.scope, request.receive)
            await parsed.parse()
            return await handle(parsed)

        return parse_and_handle


def json_router(tag: str, prefix: str = "/api/sessions/{sid}") -> APIRouter:
    return APIRouter(
        prefix=prefix, tags=[tag], route_class=_JsonRoute, responses={"4XX": _PROBLEM, 503: _PROBLEM}
    )
