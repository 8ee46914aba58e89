"""Lines a client's whole history up with the stored turns, to learn what is new and where it belongs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from uuid import UUID

from app.messages.model import Message
from app.offload import run_sized
from app.storage.branch import Branch
from app.storage.history import History
from app.storage.repositories.resent_histories import (
    Rewrite,
    StoredTurn,
    end_of_branch,
    forgotten_among,
    known_rewrites,
    turns_sharing,
)
from app.storage.repositories.sessions import UNSAVED
from app.storage.rows import TurnRow, require_row
from app.turns.alignment_match import Fit, Match, Resent
from app.turns.rewrites import is_rewrite
from app.turns.sent_history import SentHistory

_LONGEST_KEPT_OPENING = 3  # messages that a trimming client keeps before its gap, such as the task
_TELLING_MESSAGES = 8


class Alignment(NamedTuple):
    """`continues` says that the history holds a reply of the branch that it goes on, or all of it."""

    parent_id: UUID | None
    new: list[Message]
    continues: bool
    known: int
    search: "Search"


async def align(history: History, branch: Branch, sent: SentHistory, *, needs_reply: bool) -> Alignment:
    """An active branch stands for its whole thread. Any other was asked for, so the search stays on it.

    With `needs_reply`, a history that does not continue a branch is taken to share nothing with it.
    """
    search = found = Search(history, branch, sent)
    if new := sent.new_after(branch):
        return Alignment(branch.tip_id, new, True, len(sent.messages) - len(new), search)
    match = await search.match()
    if match is None and sent.before_forget:  # the forget may have been undone
        found = Search(history, branch, sent.before_forget)
        match = await found.match()
    continues = match is not None and found.continues(match)
    if match is None or (needs_reply and not continues):
        parent_id, known = await search.start_of_memory(), 0
    else:
        parent_id, known = match.parent_id, match.known if found is search else 0
    new = search.new_messages(known)
    if not new and parent_id in branch.ignored:
        new = sent.messages[search.newest() :]
    return Alignment(parent_id, new, continues, known, search)


@dataclass(slots=True)
class Search:
    """`turns` have the digests of their messages as this client resends them."""

    history: History
    branch: Branch
    sent: SentHistory
    gone: set[int] = field(default_factory=set)
    turns: list[StoredTurn] = field(default_factory=list)
    _new_rewrites: list[Rewrite] = field(default_factory=list)
    _gone_marks: set[int] = field(default_factory=set)
    _tail: list[StoredTurn] | None = None
    _opening: list[StoredTurn] | None = None
    _rewrites: dict[tuple[UUID, int], int] = field(default_factory=dict)

    async def match(self) -> Match | None:
        """Each step reads more, and the usual request needs only the first."""
        if self.branch.conversation_id == UNSAVED and not self.sent.erased:
            return None
        self.turns = await self.tail()
        match = await self._best()
        if match and match.fit and sum(new.role == "user" for new in self._messages[match.known :]) <= 1:
            return match
        await self.read_what_was_changed()
        self._opening = await self.opening()
        self.turns = await self.tail()
        if self.turns and await self._learn(self.turns[-1:], self._start_of_last_turn(self.turns[-1])):
            self.turns = await self.tail()
        self._extend_gone()
        match = await self._best()
        if not (match and match.fit) and await self._learn(self._after(match), match.known if match else 0):
            self.turns = await self.tail()
            match = await self._best()
        if (match and match.fit) or not self.branch.is_active or not self._messages:
            return match
        wanted = {*self._digests, *self.sent.blank, *(stored for _, stored in self._rewrites)}
        self.turns = self._as_resent(
            await turns_sharing(self.history.database, self.branch.thread_id, wanted)
        )
        return await self._best()

    async def read_what_was_changed(self) -> None:
        """Which of the messages are rewritten forms, and which were forgotten or erased."""
        database, conversation_id = self.history.database, self.branch.conversation_id
        digests, replies = self._digests, self.sent.replies()
        marks = {_mark_after(digests[index]) for index in replies}
        rewrites = await known_rewrites(database, conversation_id, [*digests, *marks])
        self._rewrites |= {
            (each.turn_id, each.stored_digest): each.digest for each in rewrites if each.digest not in marks
        }
        stored = [each.stored_digest for each in rewrites]
        gone = await forgotten_among(database, conversation_id, digests + stored)
        gone |= {each.digest for each in rewrites if each.stored_digest in gone}
        self._gone_marks = gone & marks
        self.gone = gone.union(self.sent.erased).intersection(digests).difference(self.sent.blank)

    def rewrites_to_save(self, row: TurnRow) -> list[Rewrite]:
        """If a client rewrites both input and reply, only its place tells the new turn, so that is marked."""
        last_reply = self._digests[self._answered() - 1] if self._answered() else None
        if not (last_reply in self._rewrites.values() and self.has_shortened_input and row.message_digests):
            return self._new_rewrites
        assert last_reply is not None
        return [*self._new_rewrites, Rewrite(row.id, row.message_digests[0], _mark_after(last_reply))]

    @property
    def has_shortened_input(self) -> bool:
        """Whether text is stored that the client has since taken out of its messages."""
        rewritten = {*self._rewrites.values()}
        return any(
            digest in rewritten and message.role != "assistant"
            for digest, message in zip(self._digests, self._messages, strict=True)
        )

    def on(self, branch: Branch) -> "Search":
        """What is known of the messages, for reading another branch."""
        if branch.tip_id == self.branch.tip_id:
            return self
        return Search(self.history, branch, self.sent, self.gone, _rewrites=self._rewrites)

    async def tail(self) -> list[StoredTurn]:
        """The branch's last turns, oldest first: more than the history can hold, if there are so many."""
        if self._tail is None:
            limit = len(self._messages) + 1
            self._tail = await end_of_branch(self.history.database, self.branch, limit, newest=True)
        return self._as_resent(self._tail)

    async def opening(self) -> list[StoredTurn]:
        if self._opening is None:
            limit = _LONGEST_KEPT_OPENING + 1
            self._opening = await end_of_branch(self.history.database, self.branch, limit, newest=False)
        return self._as_resent(self._opening)

    def continues(self, match: Match) -> bool:
        parent = next((turn for turn in self.turns if turn.id == match.parent_id), None)
        has_reply = any(message.role == "assistant" for message in self._messages[: match.known])
        is_whole = parent is not None and 0 < match.known == parent.messages_through
        return match.parent_id is not None and (has_reply or is_whole)

    async def start_of_memory(self) -> UUID | None:
        """Where a history goes that shares nothing with the stored one: below what was forgotten."""
        if self.branch.is_active and (opening := await self.opening()):
            return opening[0].parent_id
        return self.branch.tip_id

    def newest(self) -> int:
        """Where the messages start that the model has not answered."""
        for index in range(len(self._messages), 0, -1):
            if self._messages[index - 1].role == "assistant" and self._digests[index - 1] not in self.gone:
                return index
        return 0

    def new_messages(self, known: int) -> list[Message]:
        """The rest of the history, less what was forgotten. Its newest input always goes in."""
        if not self.gone:
            return self._messages[known:]
        digests, roles = self._digests, [message.role for message in self._messages]
        answered = self._answered()
        remembered = self._remembered()

        def is_kept(index: int) -> bool:
            digest = digests[index]
            if digest in self.sent.blank:  # it shares the fate of the reply that follows it
                return index >= answered or digests[min(index + 1, answered - 1)] not in self.gone
            if digest not in self.gone:
                return True
            if index >= answered:
                # Before a new question, it is one that was forgotten unanswered. Else all is asked again.
                return roles[index] == "tool" or digests[-1] in self.gone
            if roles[index] == "assistant" and index > known and digests[index - 1] not in self.gone:
                return digest in remembered  # said again, to a new question
            is_answered_anew = roles[index + 1 : index + 2] == ["assistant"] and (
                digests[index + 1] not in self.gone
            )
            return digest in remembered and is_answered_anew

        return [self._messages[index] for index in range(known, len(roles)) if is_kept(index)]

    @property
    def _messages(self) -> list[Message]:
        return self.sent.messages

    @property
    def _digests(self) -> list[int]:
        return self.sent.digests

    def _answered(self) -> int:
        return max(self.sent.replies(), default=-1) + 1

    def _remembered(self) -> set[int]:
        return {digest for turn in (*self.turns, *(self._opening or ())) for digest in turn.message_digests}

    def _extend_gone(self) -> None:
        """A turn may be forgotten before its rewritten form was ever seen. Its neighbours give it away."""
        if not (self.gone or self._gone_marks):
            return
        digests, remembered = self._digests, self._remembered()
        lost = self.gone - remembered
        seen = {*remembered, *self.gone, *self.sent.blank}
        replies = [index for index in self.sent.replies() if index]
        last_remembered = max((index for index in replies if digests[index] in remembered), default=0)
        kept = remembered - self.gone
        last_kept = max((index for index, digest in enumerate(digests) if digest in kept), default=0)
        unstored: set[int] = set()
        for index in replies:
            asked, reply, before = digests[index - 1], digests[index], digests[max(0, index - 2)]
            is_reply_lost = reply in (self.gone if index < last_kept else lost)  # it may be said again later
            if reply not in seen and asked in (self.gone if index < last_remembered else lost):
                self.gone.add(reply)
                lost.add(reply)  # a reply may come as several items
            elif (
                reply in remembered
                and reply not in self.sent.blank
                and (asked in lost or index - 1 in unstored)
            ):
                self.gone.add(reply)  # its question was forgotten unanswered, and it was said again later
                unstored.add(index)
            elif asked not in seen and is_reply_lost and self._messages[index - 1].role == "user":
                self.gone.add(asked)
            elif seen.isdisjoint((asked, reply)) and _mark_after(before) in self._gone_marks:
                self.gone |= {asked, reply}

    def _start_of_last_turn(self, turn: StoredTurn) -> int:
        return self._answered() - len(turn.message_digests)

    def _after(self, match: Match | None) -> list[StoredTurn]:
        parent_id = match.parent_id if match else None
        start = next((n + 1 for n, turn in enumerate(self.turns) if turn.id == parent_id), 0)
        return self.turns[start:]

    async def _learn(self, turns: Sequence[StoredTurn], start: int) -> bool:
        """Notes rewritten forms for as long as the history holds these turns whole, from `start` on."""
        count = len(self._new_rewrites)
        for turn in turns:
            found = await self._rewrites_in(turn, start)
            if found is None:
                break
            self._new_rewrites += found
            self._rewrites |= {(each.turn_id, each.stored_digest): each.digest for each in found}
            start += len(turn.message_digests)
        return len(self._new_rewrites) > count

    async def _rewrites_in(self, turn: StoredTurn, start: int) -> list[Rewrite] | None:
        end = start + len(turn.message_digests)
        if start < 0 or end > self._answered():
            return None
        digests, sent = self._digests[start:end], self._messages[start:end]
        changed = [n for n, digest in enumerate(digests) if digest != turn.message_digests[n]]
        if not changed:
            return []
        row = await require_row(self.history.database, self.branch.conversation_id, turn.id)
        body = await self.history.body(row)
        stored = body.input + body.output
        if len(stored) != len(sent):  # a message was popped meanwhile
            return None
        if not await run_sized(16 * body.size, lambda: all(is_rewrite(stored[n], sent[n]) for n in changed)):
            return None
        return [Rewrite(turn.id, row.message_digests[n], digests[n]) for n in changed]

    def _as_resent(self, turns: list[StoredTurn]) -> list[StoredTurn]:
        if not self._rewrites:
            return turns
        resent = self._rewrites.get
        return [
            turn._replace(message_digests=[resent((turn.id, each), each) for each in turn.message_digests])
            for turn in turns
        ]

    async def _best(self) -> Match | None:
        stored = sum(len(turn.message_digests) for turn in self.turns)
        return await run_sized(16 * (stored + len(self._digests)), self._best_with_or_without_a_gap)

    def _best_with_or_without_a_gap(self) -> Match | None:
        whole = self._best_from(0)
        kept = self._kept_opening()
        if not kept or (whole and (whole.fit or whole.known >= self.newest())):
            return whole
        rest = self._best_from(kept)
        if rest is None or rest.reach < 2 or (whole and whole.reach >= rest.reach + kept):
            return whole
        # A short rest may fit the tip by chance, so the other branches get their look.
        fit = rest.fit if rest.reach >= _TELLING_MESSAGES else Fit.ELSEWHERE
        return rest._replace(fit=fit, known=rest.known + kept, reach=rest.reach + kept)

    def _best_from(self, start: int) -> Match | None:
        resent = Resent(self._digests[start:], self.newest() - start, self.sent.blank, self.gone)
        return resent.best_match(self.turns, self.branch.tip_id)

    def _kept_opening(self) -> int:
        stored = (digest for turn in self._as_resent(self._opening or []) for digest in turn.message_digests)
        shared = next(
            (n for n, pair in enumerate(zip(stored, self._digests, strict=False)) if len({*pair}) > 1), 0
        )
        return shared if shared <= _LONGEST_KEPT_OPENING else 0


def _mark_after(reply_digest: int) -> int:
    return ~reply_digest
