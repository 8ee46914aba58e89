"""Tells a sub-agent from its parent: it runs inside one of the parent's tool calls, on the same session."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple
from uuid import UUID, uuid4, uuid5

from langgraph.config import get_config


class _ToolCall(NamedTuple):
    id: UUID
    session_id: str | None
    thread: str | None  # of the agent that made the call


_running: ContextVar[tuple[_ToolCall, ...]] = ContextVar("antiecho_tool_calls", default=())


@contextmanager
def tool_call_of(session_id: str | None, thread: str | None) -> Iterator[None]:
    token = _running.set((*_running.get(), _ToolCall(uuid4(), session_id, thread)))
    try:
        yield
    finally:
        _running.reset(token)


def thread_of_caller() -> str | None:
    """For a tool: the thread of the agent that called it."""
    return next((call.thread for call in reversed(_running.get())), None)


def sub_agent_thread(session_id: str | None, state: Mapping[str, Any]) -> str | None:
    """One tool call may run several sub-agents. Each has its own namespace or first message."""
    call = next((call for call in reversed(_running.get()) if call.session_id == session_id), None)
    if call is None:
        return None
    namespace = get_config().get("configurable", {}).get("checkpoint_ns", "").rpartition("|")[0]
    first = next((message.id for message in state["messages"]), None)
    return f"sub-agent-{uuid5(call.id, f'{namespace} {first}').hex[:16]}"
