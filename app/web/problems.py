"""The one place where an error becomes an HTTP response."""

import re

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import Scope

from app.errors import InvalidRequest, Problem, describe_invalid
from app.web.errors import MethodNotAllowed, RouteNotFound
from app.web.responses import JsonResponse, openai_error, problem_headers, problem_json_response

_GATEWAY_PATH = re.compile(r"(/api/sessions/[^/]+)?/(v1|openai)(/|$)")
_SESSION_PATH = re.compile(r"/api/sessions/[^/]+")


def is_gateway_path(path: str) -> bool:
    return _GATEWAY_PATH.match(path) is not None


def problem_response(scope: Scope, problem: Problem) -> Response:
    """The gateway's routes speak OpenAI's error format, and all others problem+json."""
    scope.setdefault("state", {})["problem"] = problem.code  # for the log
    if is_gateway_path(scope["path"]):
        return JsonResponse(openai_error(problem), problem.status, problem_headers(problem))
    is_erase = scope["method"] == "DELETE" and _SESSION_PATH.fullmatch(scope["path"])
    return problem_json_response(problem, {"success": False, "error": problem.detail} if is_erase else {})


def handle_problems(app: FastAPI) -> None:
    @app.exception_handler(Problem)
    async def problem(request: Request, error: Problem) -> Response:
        return problem_response(request.scope, error)

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        return problem_response(request.scope, InvalidRequest(describe_invalid(error.errors())))

    @app.exception_handler(HTTPException)
    async def unrouted(request: Request, error: HTTPException) -> Response:
        response = problem_response(request.scope, _as_problem(error))
        response.headers.update(error.headers or {})
        return response


def _as_problem(error: HTTPException) -> Problem:
    if error.status_code == RouteNotFound.status:
        return RouteNotFound("There is no such route, and a session id can't hold `/`. See /docs.")
    if error.status_code == MethodNotAllowed.status:
        return MethodNotAllowed("This route does not take that method. See /docs.")
    return InvalidRequest(str(error.detail))
