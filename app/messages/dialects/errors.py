"""Antiecho's own errors in the providers' formats. Some arise before a request reaches its protocol."""

from http import HTTPStatus
from typing import Any

from app.errors import Problem

_ANTHROPIC_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
}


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


def anthropic_error(problem: Problem) -> dict[str, Any]:
    status = final_status(problem)
    other = "api_error" if status >= HTTPStatus.INTERNAL_SERVER_ERROR else "invalid_request_error"
    error = {
        "type": _ANTHROPIC_TYPES.get(status, other),
        "message": problem.detail,
        "code": problem.code,
        "details": {"error_code": problem.code},
    }
    return {"type": "error", "error": error | problem.fields}


def final_status(problem: Problem) -> int:
    """For Responses and Messages. Their clients retry a 409 and some a 422, and all give up on a 400."""
    is_retried = problem.status in (HTTPStatus.CONFLICT, HTTPStatus.UNPROCESSABLE_ENTITY)
    return 400 if is_retried and problem.retry_after is None else problem.status
