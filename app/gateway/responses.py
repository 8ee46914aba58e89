"""Replies and errors in OpenAI's forms: JSON, or server-sent events."""

from collections.abc import AsyncIterator, Iterable
from contextlib import suppress

from starlette.responses import Response, StreamingResponse

from app.errors import InvalidRequest, Problem
from app.gateway.answer import Answer
from app.gateway.errors import TurnInterrupted
from app.gateway.flights import Flight
from app.gateway.request import ChatRequest
from app.messages import codec
from app.upstream.chunks import Json
from app.upstream.errors import UpstreamNotConfigured, UpstreamRefused
from app.web.responses import JsonResponse, openai_error, problem_headers

_EVENT_STREAM = "text/event-stream"
_UNBUFFERED = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
# The SDK would retry these by their status. A retry of an interrupted turn would interrupt its successor.
_FINAL = (UpstreamNotConfigured, TurnInterrupted)


async def flight_response(chat: ChatRequest, flight: Flight) -> Response:
    """Waits for the first thing to send, so that an error before it still has its status."""
    first = await flight.chunks.get()
    headers = {"X-Turn-Id": str(flight.turn_id), "X-Echo-Attempts": str(flight.drafts.attempts)}
    if first is not None:
        return StreamingResponse(_events(chat, flight, first), 200, headers | _UNBUFFERED, _EVENT_STREAM)
    outcome = flight.task.result()
    return (
        error_response(outcome, headers) if isinstance(outcome, Problem) else answer_response(chat, outcome)
    )


def answer_response(chat: ChatRequest, answer: Answer) -> Response:
    headers = {"X-Echo": answer.echo or "none", "X-Echo-Attempts": str(answer.attempts)}
    if answer.turn_id:
        headers["X-Turn-Id"] = str(answer.turn_id)
    if answer.replayed:
        headers["Idempotent-Replayed"] = "true"
    if chat.fields.stream:
        return Response(_ending(chat, answer), 200, headers | _UNBUFFERED, _EVENT_STREAM)
    return JsonResponse(answer.completion, 200, headers)


def error_response(problem: Problem, headers: dict[str, str] | None = None) -> Response:
    headers = headers or {}
    if isinstance(problem, UpstreamRefused):
        return Response(problem.body, problem.upstream_status, {**problem.headers, **headers})
    if isinstance(problem, _FINAL):
        headers["x-should-retry"] = "false"
    return JsonResponse(openai_error(problem), problem.status, problem_headers(problem) | headers)


async def _events(chat: ChatRequest, flight: Flight, first: Json) -> AsyncIterator[bytes]:
    chunk: Json | None = first
    while chunk is not None:
        yield _encoded(chat, [chunk])
        chunk = await flight.chunks.get()
    outcome = flight.task.result()
    # SDKs take a clean close for success, so a failure needs an event of its own.
    yield _encoded(chat, [_error_event(outcome)]) if isinstance(outcome, Problem) else _ending(chat, outcome)


def _ending(chat: ChatRequest, answer: Answer) -> bytes:
    return _encoded(chat, answer.last_chunks) + b"data: [DONE]\n\n"


def _encoded(chat: ChatRequest, chunks: Iterable[Json]) -> bytes:
    """A client that did not ask for usage may not expect a chunk without choices."""
    wanted = (
        each for each in chunks if chat.wants_usage_chunk or each.get("choices") or not each.get("usage")
    )
    return b"".join(b"data: %b\n\n" % codec.encode(chunk) for chunk in wanted)


def _error_event(problem: Problem) -> Json:
    if isinstance(problem, UpstreamRefused):
        with suppress(InvalidRequest):
            if isinstance(body := codec.parse(problem.body), dict) and body.get("error"):
                return {"error": body["error"]}
    return openai_error(problem)
