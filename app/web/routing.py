"""Routers whose JSON bodies are read by Antiecho's own codec, whatever the Content-Type says."""

from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute
from starlette.datastructures import MutableHeaders

from app.messages import codec
from app.offload import run_sized
from app.web.responses import PROBLEM_TYPE, ProblemJson

_PROBLEM: dict[str, Any] = {
    "model": ProblemJson,
    "description": "A problem, with a stable `code`.",
    "content": {PROBLEM_TYPE: {"schema": {"$ref": "#/components/schemas/ProblemJson"}}},
}


class _ParsedRequest(Request):
    """Hands FastAPI a body that is parsed already. It would turn the codec's errors into a bare 400."""

    def __init__(self, request: Request, data: bytes, parsed: Any) -> None:
        super().__init__(request.scope, request.receive)
        self._data = data
        self._parsed = parsed

    async def body(self) -> bytes:
        return self._data

    async def json(self) -> Any:
        return self._parsed


class _JsonRoute(APIRoute):
    """`curl -d` labels JSON as a form. Cross-site forms are kept out by the Origin check and by keys."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def parse_and_handle(request: Request) -> Response:
            # A field that is left out has its default, so an empty body is an empty object.
            data = await request.body() or b"{}"
            parsed = await run_sized(len(data), partial(codec.parse, data))
            MutableHeaders(scope=request.scope)["content-type"] = "application/json"
            return await handle(_ParsedRequest(request, data, parsed))

        return handle if self.body_field is None else parse_and_handle


def json_router(tag: str, prefix: str = "/api/sessions/{sid}") -> APIRouter:
    return APIRouter(
        prefix=prefix, tags=[tag], route_class=_JsonRoute, responses={"4XX": _PROBLEM, 503: _PROBLEM}
    )
