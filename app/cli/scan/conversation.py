"""Replays one saved conversation through the detectors, holding only what they still need."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from cachetools import LRUCache

from app.echo.detector import NEAR_WINDOW_REPLIES, EchoCheck, turns_needed
from app.echo.exchange import Exchange
from app.echo.near.likeness import Vectors
from app.echo.schemas import Verdict
from app.messages.model import Message
from app.policy import Policy
from app.transcripts.reader import Entry
from app.transcripts.turns import Turn, TurnGrouper

_OLDER_REPLY_CHARS = 2_000_000  # how far back an exact repeat is found
_CHARS_PER_ENTRY = 400


class Finding(NamedTuple):
    verdict: Verdict
    entry: Entry
    turn: Exchange
    matched: Exchange | None


class _OlderReply(NamedTuple):
    id: str
    number: int
    text: str


class ConversationScan:
    """An exchange's id is the position of its message in the saved conversation."""

    def __init__(self, policy: Policy, embed: Callable[[list[str]], Vectors | None]) -> None:
        self._policy, self._embed = policy, embed
        self._grouper = TurnGrouper()
        self._output: list[Entry] = []
        self._latest: deque[Exchange] = deque(maxlen=turns_needed(policy))
        self._replies: deque[Exchange] = deque(maxlen=NEAR_WINDOW_REPLIES)
        self._older: LRUCache[bytes, _OlderReply] = LRUCache(_OLDER_REPLY_CHARS, _size_of)

    def add(self, entry: Entry) -> Finding | None:
        finding = self._judge(self._grouper.add(entry.message))
        if entry.message.role == "assistant":
            self._output.append(entry)
        return finding

    def finish(self) -> Finding | None:
        return self._judge(self._grouper.finish())

    def _judge(self, turn: Turn | None) -> Finding | None:
        if turn is None or not turn.output:
            return None
        entries, self._output = self._output, []
        speaking = _first(entries, lambda message: message.text)
        number = self._latest[-1].number + 1 if self._latest else 1
        candidate = Exchange(str(speaking.position), number, *turn)
        earlier = self._window(candidate)
        check = EchoCheck(earlier, candidate, self._policy)
        verdict = check.verdict(self._embed(check.texts_to_embed) if check.texts_to_embed else None)
        self._remember(candidate)
        if not verdict.is_echo:
            return None
        matched = next((each for each in earlier if each.id == verdict.matched_turn_id), None)
        entry = _first(entries, lambda message: message.calls) if verdict.kind == "tool_loop" else speaking
        return Finding(verdict, entry, candidate, matched)

    def _window(self, candidate: Exchange) -> list[Exchange]:
        by_number = {turn.number: turn for turn in (*self._replies, *self._latest)}
        if (same := self._older.get(candidate.reply_hash or b"")) and same.number not in by_number:
            by_number[same.number] = Exchange(same.id, same.number, [], [Message.of("assistant", same.text)])
        return [by_number[number] for number in sorted(by_number)]

    def _remember(self, turn: Exchange) -> None:
        self._latest.append(turn)
        if turn.reply and turn.reply_hash:
            self._replies.append(turn)
            with suppress(ValueError):  # longer than all that is kept
                self._older[turn.reply_hash] = _OlderReply(turn.id, turn.number, turn.reply.text)


def _size_of(reply: _OlderReply) -> int:
    return len(reply.text) + _CHARS_PER_ENTRY


def _first(entries: list[Entry], has: Callable[[Message], object]) -> Entry:
    """Of a reply that was saved as several items, the one to point at."""
    return next((entry for entry in entries if has(entry.message)), entries[-1])
