"""Reads a chat transcript. Each of its conversations becomes a branch, and the last one is active."""

from collections.abc import Iterable
from datetime import UTC, datetime
from uuid import UUID

from app.history.bodies import Body
from app.history.rows import TurnRow, new_turn_id
from app.messages.shapes import role_of
from app.transcripts.lines import BadLine
from app.transcripts.reader import Entry
from app.transcripts.turns import Turn, TurnGrouper
from app.turns.transfer.errors import LineInvalid, NothingToImport
from app.turns.transfer.staging import Staging


def stage_transcript(entries: Iterable[Entry | BadLine], staging: Staging) -> None:
    branches = _Branches(staging)
    last: Entry | None = None
    for entry in entries:
        if isinstance(entry, BadLine):
            raise LineInvalid(entry)
        if role_of(entry.message) == "system":
            staging.system_messages += 1
            continue
        # Input still waits for its reply, which an interleaved log may bring later.
        if last and last.conversation != entry.conversation and role_of(last.message) == "assistant":
            branches.finish(last.conversation)
        branches.add(entry)
        last = entry
    if last is None:
        raise NothingToImport
    for conversation in list(branches.unfinished):
        branches.finish(conversation)
    staging.head_id = branches.tips[last.conversation]


class _Branches:
    def __init__(self, staging: Staging) -> None:
        self.tips: dict[int, UUID] = {}
        self.unfinished: dict[int, tuple[TurnGrouper, int]] = {}  # with the line of its latest message
        self._staging = staging
        self._now = datetime.now(UTC)

    def add(self, entry: Entry) -> None:
        grouper, line = self.unfinished.get(entry.conversation) or (TurnGrouper(), entry.line)
        self._stage(entry.conversation, line, grouper.add(entry.message))
        self.unfinished[entry.conversation] = grouper, entry.line

    def finish(self, conversation: int) -> None:
        grouper, line = self.unfinished.pop(conversation)
        self._stage(conversation, line, grouper.finish())

    def _stage(self, conversation: int, line: int, turn: Turn | None) -> None:
        if turn is None:
            return
        row = TurnRow(
            id=new_turn_id(),
            thread_id=self._staging.head_thread_id,
            turn_number=self._staging.turn_count + 1,
            parent_id=self.tips.get(conversation),
            status="COMPLETED",
            user_input_hash=b"",
            created_at=self._now,
            completed_at=self._now,
        )
        self._staging.add(line, row, Body(turn.input, turn.output, {}))
        self.tips[conversation] = row.id
