"""Saved transcripts as one stream of OpenAI-shaped messages."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple

from cachetools import LRUCache

from app.messages.model import Message
from app.transcripts.calls import conversations_in
from app.transcripts.formats import FORMATS
from app.transcripts.formats.messages import is_message, to_openai
from app.transcripts.formats.requests import items_in, session_in
from app.transcripts.log import Call, Log, Saved, Usage, dig, usage_in
from app.transcripts.sorting import DiskSorter
from app.transcripts.text import BadLine, Record

MAX_INTERLEAVED = 200

_NO_TRANSCRIPT = "This is no message, list of messages or object with `messages`."


class Entry(NamedTuple):
    """`conversation` and `position` count from 0, as saved: messages made from one share its position."""

    conversation: int
    position: int
    line: int
    message: Message
    interleaved: bool  # known by a session id, so its conversation may go on after another's messages
    usage: Usage | None
    file: str


@dataclass
class _Conversation:
    number: int
    length: int = 0


class Reader:
    """Reads files one by one. Logged calls wait for the end, since a conversation's may be in many files."""

    def __init__(self) -> None:
        self.files_with_replies: set[str] = set()  # among their logged calls
        self._calls = DiskSorter[Call]()

    def messages(self, records: Iterable[Record | BadLine], file: str = "") -> Iterator[Entry | BadLine]:
        """Every message of one file, and a `BadLine` for whatever had to be skipped."""
        return _numbered(_saved_in(records, Log(file, self._calls)))

    def messages_of_calls(self) -> Iterator[Entry | BadLine]:
        """Their conversations count from 0 again."""
        return _numbered(conversations_in(self._calls.sorted(), self.files_with_replies))

    def close(self) -> None:
        self._calls.close()


def entries_in(records: Iterable[Record | BadLine]) -> Iterator[Entry | BadLine]:
    """All of one file."""
    with closing(Reader()) as reader:
        count = 0
        for entry in reader.messages(records):
            count = max(count, entry.conversation + 1) if isinstance(entry, Entry) else count
            yield entry
        for entry in reader.messages_of_calls():
            yield (
                entry._replace(conversation=count + entry.conversation) if isinstance(entry, Entry) else entry
            )


def _numbered(items: Iterable[Saved | BadLine]) -> Iterator[Entry | BadLine]:
    conversations: LRUCache[tuple[int, str], _Conversation] = LRUCache(MAX_INTERLEAVED)
    count = 0
    for saved in items:
        if isinstance(saved, BadLine):
            yield saved
        elif saved.messages:
            if (conversation := conversations.get((saved.scope, saved.session))) is None:
                conversation = conversations[saved.scope, saved.session] = _Conversation(count)
                count += 1
            yield from _entries(conversation, saved)
            conversation.length += 1


def _entries(conversation: _Conversation, saved: Saved) -> Iterator[Entry | BadLine]:
    number, position, line = conversation.number, conversation.length, saved.line
    for raw in (raw for message in saved.messages for raw in to_openai(message)):
        try:
            yield Entry(
                number, position, line, Message.parse(raw), bool(saved.session), saved.usage, saved.file
            )
        except ValueError as fault:
            yield BadLine(line, f"Message {position} of conversation {number} {fault}.", saved.file)


def _saved_in(records: Iterable[Record | BadLine], log: Log) -> Iterator[Saved | BadLine]:
    for record in records:
        if isinstance(record, BadLine):
            log.line = record.number
            log.skip(record.cause)
        else:
            log.line = record.line
            if not _read(record.value, log):
                log.skip(_NO_TRANSCRIPT)
        yield from log.settled()
    yield from log.settled(is_over=True)


def _read(value: Any, log: Log) -> bool:
    """Whether the value is of a known format, holds something that is, or is a message."""
    if isinstance(value, dict) and _read_in_format(value, log):
        return True
    if (items := items_in(value)) is not None:
        log.start_conversation()
        unknown = [index for index, item in enumerate(items) if not _read(item, log)]
        log.start_conversation()
        if unknown and len(unknown) == len(items):
            return False
        for index in unknown:
            log.skip(f"Item {index} of this list is no message.")
        return True
    # Event logs keep the message under `message`.
    message = value["message"] if is_message(dig(value, "message")) and "role" not in value else value
    if is_message(message):
        usage = usage_in(message.get("usage"), message["model"]) if "model" in message else None
        log.add(message, session=session_in(value), usage=usage)
    return is_message(message)


def _read_in_format(item: dict[str, Any], log: Log) -> bool:
    for read in FORMATS:
        try:
            if read(item, log):
                log.format = read
                return True
        except (AttributeError, LookupError, TypeError) as error:
            name = read.__name__.removeprefix("read_").replace("_", " ")
            log.skip(
                f"This looks like the {name} format, but a field is missing or of another type ({error})."
            )
            return True
    return False
