"""Saved transcripts as one stream of OpenAI-shaped messages."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from cachetools import LRUCache

from app.messages.model import Message
from app.transcripts.formats import is_message, to_openai
from app.transcripts.lines import BadLine, Line, Readable, decoded_lines
from app.transcripts.records import Record, records_in

MAX_INTERLEAVED = 200

_LIST_FIELDS = (
    *("messages", "conversations", "conversation", "chat_messages", "history", "chat", "dialog", "dialogue"),
    *("turns", "items", "contents", "data"),
)
_SESSION_FIELDS = ("conversation_id", "session_id", "thread_id", "chat_id", "conversationId", "sessionId")
_NO_TRANSCRIPT = "This is no message, list of messages or object with `messages`."


class Entry(NamedTuple):
    """`conversation` and `position` count from 0, as saved: messages made from one share its position."""

    conversation: int
    position: int
    line: int
    message: Message
    interleaved: bool  # known by a session id, so its conversation may go on after another's messages


@dataclass
class _Conversation:
    number: int
    interleaved: bool
    length: int = 0


def read_transcript(file: Readable) -> Iterator[Entry | BadLine]:
    """Every message of a binary file in order, and a `BadLine` for whatever had to be skipped."""
    return entries_in(decoded_lines(file))


def entries_in(lines: Iterable[Line | BadLine]) -> Iterator[Entry | BadLine]:
    reader = _Reader()
    for record in records_in(lines):
        if isinstance(record, BadLine):
            yield record
        else:
            yield from reader.read(record)


class _Reader:
    def __init__(self) -> None:
        self._count = 0
        self._session = ""
        self._by_session: LRUCache[str, _Conversation] = LRUCache(MAX_INTERLEAVED)

    def read(self, record: Record) -> Iterator[Entry | BadLine]:
        line, value = record
        items = _items_of(value)
        if isinstance(value, dict) and "head_id" in value and "turn_count" in value:
            return  # the first line of Antiecho's own export
        if items is not None and isinstance(value, dict) and "turn_number" in value:
            yield from self._read_exported_turn(line, value, items)
        elif items is not None:
            self._session = ""
            self._by_session.pop("", None)
            yield from self._read_list(line, items)
        elif is_message(message := _unwrapped(value)):
            session = next((str(value[name]) for name in _SESSION_FIELDS if value.get(name) is not None), "")
            # A line with no id, such as an event between two messages, stays in the conversation before it.
            session = self._session = session or self._session
            if (conversation := self._by_session.get(session)) is None:
                conversation = self._start(interleaved=bool(session))
                self._by_session[session] = conversation
            yield from _entries(conversation, line, message, "This message")
        else:
            yield BadLine(line, _NO_TRANSCRIPT)

    def _read_list(self, line: int, items: list[Any]) -> Iterator[Entry | BadLine]:
        if items and _items_of(items[0]) is not None:
            for item in items:
                yield from self.read(Record(line, item))
        elif items and not any(is_message(_unwrapped(item)) for item in items):
            yield BadLine(line, _NO_TRANSCRIPT)
        else:
            conversation = self._start(interleaved=False)
            for index, item in enumerate(items):
                subject = f"Message {index} of conversation {conversation.number}"
                yield from _entries(conversation, line, _unwrapped(item), subject)

    def _read_exported_turn(
        self, line: int, turn: dict[str, Any], items: list[Any]
    ) -> Iterator[Entry | BadLine]:
        """A turn continues its parent's conversation. A second child is a branch, and starts another."""
        if turn.get("status", "COMPLETED") == "COMPLETED":
            continued = self._by_session.pop(f"after {turn.get('parent_id')}", None)
            conversation = continued or self._start(interleaved=True)
            self._by_session[f"after {turn.get('id')}"] = conversation
            for item in items:
                yield from _entries(conversation, line, item, "A message of this turn")

    def _start(self, *, interleaved: bool) -> _Conversation:
        self._count += 1
        return _Conversation(self._count - 1, interleaved)


def _entries(conversation: _Conversation, line: int, saved: Any, subject: str) -> Iterator[Entry | BadLine]:
    conversation.length += 1
    for raw in to_openai(saved):
        try:
            message = Message.parse(raw)
        except ValueError as fault:
            yield BadLine(line, f"{subject} {fault}.")
        else:
            yield Entry(conversation.number, conversation.length - 1, line, message, conversation.interleaved)


def _unwrapped(value: Any) -> Any:
    """Event logs and completion choices keep the message under `message`."""
    if isinstance(value, dict) and "role" not in value and is_message(value.get("message")):
        return value["message"]
    return value


def _items_of(value: Any) -> list[Any] | None:
    """The messages or conversations that this value holds, if it is a container."""
    if isinstance(value, list):
        return value
    if not isinstance(value, dict) or "role" in value or "call_id" in value or "from" in value:
        return None
    fields = {name.lower(): field for name, field in value.items()}
    request, response = (_object_or(fields.get(name), fields) for name in ("request", "response"))
    lists = (request[name] for name in (*_LIST_FIELDS, "input") if isinstance(request.get(name), list))
    asked, answer = next(lists, None), _answer_in(response)
    if asked is None and isinstance(request.get("input"), str) and answer:
        asked = [{"role": "user", "content": request["input"]}]
    return None if asked is None and not answer else [*(asked or ()), *answer]


def _answer_in(response: dict[str, Any]) -> list[Any]:
    """The reply that a log keeps beside its request."""
    if isinstance(choices := response.get("choices"), list):
        return choices[:1]
    if isinstance(output := response.get("output"), list) and all(is_message(item) for item in output):
        return output
    return [response] if response.get("role") == "assistant" else []


def _object_or(value: Any, default: dict[str, Any]) -> dict[str, Any]:
    return value if isinstance(value, dict) else default
