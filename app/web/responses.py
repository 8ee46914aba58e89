"""JSON and problem responses."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from starlette.responses import Response
from typing_extensions import TypedDict

from app.errors import Problem
from app.messages import codec

PROBLEM_TYPE = "application/problem+json"


class ProblemJson(TypedDict):
    type: str
    title: str
    status: int
    code: str
    detail: str


class JsonResponse(Response):
    """Returns messages as they came in, which FastAPI's own serialiser can't."""

    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return codec.encode(content)


def write_response(content: Any, replayed: bool, status: int = 200) -> JsonResponse:
    return JsonResponse(content, status, {"Idempotent-Replayed": "true"} if replayed else None)


def problem_headers(problem: Problem) -> dict[str, str]:
    headers = {} if problem.retry_after is None else {"Retry-After": str(problem.retry_after)}
    if problem.status == HTTPStatus.UNAUTHORIZED:
        headers["WWW-Authenticate"] = "Bearer"
    return headers


def problem_json_response(problem: Problem, extra: Mapping[str, Any]) -> Response:
    body: ProblemJson = {
        "type": "about:blank",
        "title": HTTPStatus(problem.status).phrase,
        "status": problem.status,
        "code": problem.code,
        "detail": problem.detail,
    }
    return JsonResponse(
        {**body, **problem.fields, **extra}, problem.status, problem_headers(problem), PROBLEM_TYPE
    )


def openai_error(problem: Problem) -> dict[str, Any]:
    kind = "server_error" if problem.status >= HTTPStatus.INTERNAL_SERVER_ERROR else "invalid_request_error"
    return {
        "error": {
            "message": problem.detail,
            "type": kind,
            "param": None,
            "code": problem.code,
            **problem.fields,
        }
    }
