"""Lines a client's whole history up with the stored turns, to learn what is new and where it belongs."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple
from uuid import UUID

from app.history.branch import Branch, visible_turns_sql
from app.history.sessions import UNSAVED
from app.messages.identity import BLANK_IDENTITIES, identity_of
from app.messages.shapes import Message, role_of
from app.messages.text import text_of
from app.offload import run_sized
from app.storage.database import Database
from app.storage.digests import Digests
from app.turns.alignment_match import Fit, Match, Resent, StoredTurn
from app.turns.commands import split_at_last_forget

_LONGEST_KEPT_OPENING = 3  # messages that a trimming client keeps before its gap, such as the task
_TELLING_MESSAGES = 8
_MESSAGE_WEIGHT = 48  # the work of a message beside its text, in bytes of text

_COLUMNS = ", ".join(f"t.{name}" for name in StoredTurn._fields)
_TAIL = visible_turns_sql(_COLUMNS, "true", "ORDER BY depth DESC LIMIT $5")
_OPENING = visible_turns_sql(_COLUMNS, "true", f"ORDER BY depth LIMIT {_LONGEST_KEPT_OPENING + 1}")
_ANYWHERE = f"""
    SELECT {_COLUMNS} FROM conversation_turns t
    WHERE conversation_id = $1 AND status = 'COMPLETED' AND forget_id IS NULL AND (
        message_digests[1] IN (SELECT unnest($2::bigint[]))
        OR message_digests[cardinality(message_digests)] IN (SELECT unnest($2::bigint[]))
    ) ORDER BY depth
"""
_GONE = """
    SELECT ARRAY(
        SELECT DISTINCT digest FROM forgotten_messages WHERE conversation_id = $1 AND digest = ANY($2)
    )
"""


class Alignment(NamedTuple):
    parent_id: UUID | None
    new: list[Message]


async def align(database: Database, branch: Branch, messages: list[Message]) -> Alignment:
    """The active branch stands for the whole tree. Any other was asked for, so the search stays on it."""
    forgotten, messages = split_at_last_forget(messages)
    search = await _Search.of(database, branch, messages)
    match = await search.match()
    if match is not None:
        parent_id = match.parent_id
    elif forgotten and (undone := await (await _Search.of(database, branch, forgotten)).match()):
        parent_id = undone.parent_id
    else:
        parent_id = search.start_of_memory()
    new = search.new_messages(match.known if match else 0)
    if not new and parent_id in branch.ignored:
        new = messages[search.newest() :]
    return Alignment(parent_id, new)


@dataclass(slots=True)
class _Search:
    database: Database
    branch: Branch
    messages: list[Message]
    digests: list[int]
    blank: Collection[int]
    gone: Collection[int] = ()
    turns: list[StoredTurn] = field(default_factory=list)
    opening: list[StoredTurn] = field(default_factory=list)

    @classmethod
    async def of(cls, database: Database, branch: Branch, messages: list[Message]) -> "_Search":
        keyed = await database.digests()
        size = sum(_MESSAGE_WEIGHT + len(text_of(message)) // 16 for message in messages)
        digests = await run_sized(size, partial(_digests_of, messages, keyed))
        return cls(database, branch, messages, digests, set(map(keyed.as_bigint, BLANK_IDENTITIES)))

    async def match(self) -> Match | None:
        """Each step reads more, and the usual request needs only the first."""
        if self.branch.conversation_id == UNSAVED:
            return None
        self.turns = (await self._on_branch(_TAIL, len(self.messages) + 1))[::-1]
        match = await self._best()
        if match and match.fit and sum(role_of(new) == "user" for new in self.messages[match.known :]) <= 1:
            return match
        self.gone = set(await self.database.fetchval(_GONE, self.branch.conversation_id, self.digests))
        self.gone -= set(self.blank)
        self.opening = await self._on_branch(_OPENING)
        match = await self._best()
        if (match and match.fit) or not self.branch.is_active:
            return match
        wanted = list({*self.digests, *self.blank})
        rows = await self.database.fetch(_ANYWHERE, self.branch.conversation_id, wanted)
        self.turns = [StoredTurn(*row) for row in rows]
        return await self._best()

    def start_of_memory(self) -> UUID | None:
        """Where a history goes that shares nothing with the stored one: below what was forgotten."""
        if self.opening and self.branch.is_active:
            return self.opening[0].parent_id
        return self.branch.tip_id

    def newest(self) -> int:
        """Where the messages start that the model has not answered."""
        for index in range(len(self.messages), 0, -1):
            if role_of(self.messages[index - 1]) == "assistant" and self.digests[index - 1] not in self.gone:
                return index
        return 0

    def new_messages(self, known: int) -> list[Message]:
        """The rest of the history, less what was forgotten. Its newest input always goes in."""
        if not self.gone:
            return self.messages[known:]
        roles = [role_of(message) for message in self.messages]
        answered = len(roles) - roles[::-1].index("assistant") if "assistant" in roles else 0
        remembered = {digest for turn in self.turns for digest in turn.message_digests}

        def is_kept(index: int) -> bool:
            digest = self.digests[index]
            if digest in self.blank:  # it shares the fate of the reply that follows it
                return index >= answered or self.digests[min(index + 1, answered - 1)] not in self.gone
            if digest not in self.gone:
                return True
            if index >= answered:
                # Before a new question, it is one that was forgotten unanswered. Else all is asked again.
                return roles[index] == "tool" or self.digests[-1] in self.gone
            is_answered_anew = roles[index + 1 : index + 2] == ["assistant"] and (
                self.digests[index + 1] not in self.gone
            )
            return digest in remembered and is_answered_anew

        return [self.messages[index] for index in range(known, len(roles)) if is_kept(index)]

    async def _on_branch(self, query: str, *arguments: int) -> list[StoredTurn]:
        if self.branch.tip is None:
            return []
        # Ignored turns line up like any other.
        rows = await self.database.fetch(query, *self.branch.sql_arguments[:3], (), *arguments)
        return [StoredTurn(*row) for row in rows]

    async def _best(self) -> Match | None:
        stored = sum(len(turn.message_digests) for turn in self.turns)
        return await run_sized(16 * (stored + len(self.digests)), self._best_with_or_without_a_gap)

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
        resent = Resent(self.digests[start:], self.newest() - start, self.blank, self.gone)
        return resent.best_match(self.turns, self.branch.tip_id)

    def _kept_opening(self) -> int:
        stored = (digest for turn in self.opening for digest in turn.message_digests)
        shared = next(
            (n for n, pair in enumerate(zip(stored, self.digests, strict=False)) if len({*pair}) > 1), 0
        )
        return shared if shared <= _LONGEST_KEPT_OPENING else 0


def _digests_of(messages: Sequence[Message], keyed: Digests) -> list[int]:
    return [keyed.as_bigint(identity_of(message)) for message in messages]
