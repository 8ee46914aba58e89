"""Tool calls and results, reduced to what makes two of them the same."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from app.echo.normalize import digest_of_normal
from app.errors import InvalidRequest
from app.messages import codec
from app.messages.calls import ToolCall, answered_call_id, calls_of
from app.messages.shapes import Message, role_of
from app.messages.text import text_of

_MAX_PARSED_CHARS = 200_000
_MASKED_CHARS = 50_000  # at each end of a result

_CLOCK = r"\d\d?:\d\d(?::\d\d(?:[.,]\d{1,9})?)?(?: ?[ap]m)?(?: ?(?:z|utc|gmt|[+-]\d\d:?\d\d))?"
_DAY = r"\d{4}[-/]\d\d[-/]\d\d|\d\d?[-/.]\d\d?[-/.]\d{4}|(?:mon|tue|wed|thu|fri|sat|sun),? \w{1,3} {1,2}\w{1,3}(?: \d{4})?"
_ASSIGNED = r"""\\?["']?\s{0,3}[:=#]?\s{0,3}\\?["']?"""
_VOLATILE = re.compile(
    # A moment that the result is about, such as a cursor or the next free slot, is kept.
    rf"(?P<kept>(?:until|through|cursor|next|slot|eta|depart|arriv|due|position)\w{{0,12}}{_ASSIGNED}"
    rf"(?:(?:{_DAY})[t ])?{_CLOCK})"
    rf"|\b(?:{_DAY})[t ,_]{{1,2}}{_CLOCK}|\b(?=\d\d?:\d\d:\d\d){_CLOCK}"
    rf"|(?:request|req|trace|correlation|span|ray|call|invocation)[-_ ]?(?:id|uuid){_ASSIGNED}[\w.:=/+-]{{1,80}}"
    rf"|\b(?:req[-_](?=[a-z-]{{0,40}}\d)|request (?=[a-z-]{{0,20}}\d)(?=[\d-]{{0,20}}[a-z]))[\w-]{{1,80}}"
    rf"|\b(?:rid|nonce|traceparent){_ASSIGNED}(?=[a-z-]{{0,40}}\d)[\w-]{{1,80}}"
    rf"|(?:timestamp|\bts|time|\bnow|\bat|_at|edat|elapsed|duration|latency|took)(?:_?(?:ms|s|sec|seconds))?"
    rf"{_ASSIGNED}1\d{{9,18}}(?:\.\d{{1,9}})?"
    rf"|(?:timestamp|\bts|elapsed|latency|took|(?:duration|time)(?=_?ms))(?:_?(?:ms|s|sec|seconds|time))?"
    rf"{_ASSIGNED}\d[\d.:]{{0,20}}"
    r"|\b(?:in|after) (?:\d{1,6}\.\d{1,9} ?(?:s|ms|secs?|seconds)|\d{1,6} ?ms)\b|\bat 0x[0-9a-f]{6,16}"
    r"|\[1\d{9,12}(?:\.\d{1,9})?\]"
)
_FAILURE = re.compile(r"error|fail|exception|denied|not found|timed? ?out|unavailable|invalid|refused", re.I)
_RANDOM_ID = re.compile(
    r"\b[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}\b|\b1[5-9]\d{8}(?:\d{3}|\.\d{1,9})?\b"
)
_SAYS_SOMETHING = re.compile(r"[^\W_]")


@dataclass(eq=False)
class Call:
    call: ToolCall

    @cached_property
    def signature(self) -> bytes:
        return digest_of_normal(f"{self.call.name}\n{_in_key_order(self.call.arguments)}")


@dataclass(eq=False)
class Result:
    """A tool's answer, or with no `call_id` a screenshot that was sent after one."""

    call_id: str | None
    message: Message

    def same_as(self, other: "Result") -> bool:
        return self._shown == other._shown or self._stable_digest == other._stable_digest

    @cached_property
    def failed(self) -> bool:
        return bool(_FAILURE.search(self._shown, 0, 200))

    @cached_property
    def _shown(self) -> str:
        body = _body_of(self.message)
        return codec.encode(body).decode() if _is_more_than_text(body) else text_of(self.message)

    @cached_property
    def _stable_digest(self) -> bytes:
        text = _in_key_order(self._shown)
        head, rest = text[:_MASKED_CHARS], text[_MASKED_CHARS:]
        stable = self._masked(head) + rest[:-_MASKED_CHARS] + self._masked(rest[-_MASKED_CHARS:])
        # A result that is nothing but the time has changed when the time has.
        return digest_of_normal(stable if _SAYS_SOMETHING.search(stable) else text)

    def _masked(self, text: str) -> str:
        masked = _VOLATILE.sub(lambda found: found["kept"] or "", text.lower())
        # In a success, an unlabelled id may name something new. In a failure it names the request.
        return _RANDOM_ID.sub("", masked) if self.failed else masked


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
