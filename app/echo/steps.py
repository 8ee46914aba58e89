"""Tool calls and results, reduced to what makes two of them the same."""

import re
from dataclasses import dataclass
from typing import Any

from app.echo.lazy import lazy
from app.echo.normalize import digest_of_normal
from app.echo.volatile import is_failure, without_volatile
from app.errors import InvalidRequest
from app.messages import codec
from app.messages.calls import ToolCall, answered_call_id, calls_of
from app.messages.shapes import Message, role_of
from app.messages.text import text_of

_MAX_PARSED_CHARS = 200_000

_SAYS_SOMETHING = re.compile(r"[^\W_]")


@dataclass(eq=False)
class Call:
    call: ToolCall

    @lazy
    def signature(self) -> bytes:
        return digest_of_normal(f"{self.call.name}\n{_in_key_order(self.call.arguments)}")


@dataclass(eq=False)
class Result:
    """A tool's answer, or with no `call_id` a screenshot that was sent after one."""

    call_id: str | None
    message: Message

    def same_as(self, other: "Result") -> bool:
        return self._shown == other._shown or self._stable_digest == other._stable_digest

    @lazy
    def failed(self) -> bool:
        return is_failure(self._shown)

    @lazy
    def _shown(self) -> str:
        body = _body_of(self.message)
        return codec.as_text(body) if _is_more_than_text(body) else text_of(self.message)

    @lazy
    def _stable_digest(self) -> bytes:
        text = _in_key_order(self._shown)
        stable = without_volatile(text, failed=self.failed)
        # A result that is nothing but the time has changed when the time has.
        return digest_of_normal(stable if _SAYS_SOMETHING.search(stable) else text)


Event = list[Call] | Result
"""Calls that were made together, or a result."""


def events_in(messages: list[Message]) -> list[Event]:
    events: list[Event] = []
    for message in messages:
        if calls := [Call(call) for call in calls_of(message)]:
            if events and isinstance(events[-1], list) and message.get("role") is None:
                events[-1] += calls
            else:
                events.append(calls)
        elif role_of(message) == "tool":
            events.append(Result(answered_call_id(message), message))
        elif role_of(message) == "user" and _is_more_than_text(message.get("content")):
            events.append(Result(None, message))
    return events


def _body_of(message: Message) -> Any:
    return message.get("content", message.get("output"))


def _is_more_than_text(body: Any) -> bool:
    if isinstance(body, list):
        return not all(isinstance(part, dict) and "text" in part for part in body)
    return not isinstance(body, str | None)


def _in_key_order(text: str) -> str:
    text = text.strip() or "{}"
    if len(text) > _MAX_PARSED_CHARS or text[0] not in "{[":
        return text
    try:
        return codec.canonical(codec.parse(text)).decode()
    except InvalidRequest:
        return text
