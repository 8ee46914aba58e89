"""Runs a route's change to a session once, however often it is retried."""

from collections.abc import Awaitable, Callable
from typing import Any

from app.storage.database import Connection
from app.storage.repositories.sessions import Session
from app.turns.commit import Written
from app.web.calls import SessionCall


async def write(
    call: SessionCall,
    operation: Callable[[Connection, Session], Awaitable[Any]],
    *request: Any,
    thread: str | None = None,
) -> Written:
    """`request` names the operation and its arguments: what the Idempotency-Key stands for."""
    retry = call.retry(*request) if thread is None else call.retry(*request, thread)
    return await call.services.writer.write(call.ref, operation, retry, thread=thread)
