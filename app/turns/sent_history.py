"""The history that a request holds, as digests of its messages."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from typing import Self

from app.messages.identity import BLANK_IDENTITIES
from app.messages.model import Message
from app.offload import run_sized
from app.storage.branch import Body, Branch, Turn
from app.storage.digests import Digests
from app.storage.history import History
from app.turns.content import digests_of

FORGOTTEN_REPLY = "Done. I have forgotten this conversation."

_MESSAGE_WEIGHT = 48  # the work of a message beside its text, in bytes of text


def is_forget_command(message: Message) -> bool:
    return message.role == "user" and message.text.strip() in ("/forget", "/clear")


def last_forget(messages: Sequence[Message]) -> int | None:
    """The index of the last command that was carried out, if more follows its reply."""
    for index in range(len(messages) - 3, -1, -1):
        if is_forget_command(messages[index]) and messages[index + 1].text == FORGOTTEN_REPLY:
            return index
    return None


@dataclass(slots=True)
class SentHistory:
    """The messages of a request that count as history: those after its last `/forget`, less system messages.

    `indexes` says where each stands in the request. `erased` are those that went with their user's other
    sessions. `whole_branch` is set for the usual request, which is all of one branch and one new input.
    """

    indexes: list[int]
    messages: list[Message]
    digests: list[int]
    blank: Collection[int]
    before_forget: "SentHistory | None" = None
    erased: Collection[int] = ()
    whole_branch: Sequence[Turn] = ()
    _replies: list[int] | None = None

    @classmethod
    async def of(
        cls, history: History, request: Sequence[Message], likely: Branch | None, *, has_commands: bool = True
    ) -> Self:
        """A message that equals the one in its place on the `likely` branch is not digested again."""
        keyed = await history.database.digests()
        indexes = [index for index, message in enumerate(request) if message.role != "system"]
        messages = [request[index] for index in indexes]
        turns = history.whole_in_memory(likely) if likely else []
        digested = partial(_digested, keyed)
        stored = [each for turn in turns for each in turn.body.memo(_digested, digested)]
        known = [
            digest if sent.joins(own) else None for sent, (own, digest) in zip(messages, stored, strict=False)
        ]
        unknown = [sent for sent, digest in zip_longest(messages, known) if digest is None]
        size = sum(_MESSAGE_WEIGHT + len(message.text) // 16 for message in unknown)
        fresh = iter(await run_sized(size, partial(digests_of, unknown, keyed)))
        digests = [next(fresh) if digest is None else digest for digest in known] + list(fresh)
        blank = set(map(keyed.as_bigint, BLANK_IDENTITIES))
        command = last_forget(messages) if has_commands else None
        if command is None:
            holds_all = digests[: len(stored)] == [digest for _, digest in stored]
            is_usual = (
                turns
                and len(stored) == turns[-1].node.messages_through
                and holds_all
                and _is_one_input(messages[len(stored) :])
            )
            return cls(indexes, messages, digests, blank, whole_branch=turns if is_usual else ())
        before = cls(indexes[:command], messages[:command], digests[:command], blank)
        return cls(indexes[command + 2 :], messages[command + 2 :], digests[command + 2 :], blank, before)

    def replies(self) -> list[int]:
        if self._replies is None:
            self._replies = [n for n, message in enumerate(self.messages) if message.role == "assistant"]
        return self._replies

    def new_after(self, branch: Branch) -> list[Message] | None:
        """The new input, if this is the usual request and that is its branch."""
        tip = self.whole_branch[-1].node if self.whole_branch else None
        if tip is None or tip != branch.tip or branch.ignored or not branch.is_active:
            return None
        return self.messages[tip.messages_through :]


def _digested(keyed: Digests, body: Body) -> list[tuple[Message, int]]:
    messages = body.input + body.output
    return list(zip(messages, digests_of(messages, keyed), strict=True))


def _is_one_input(messages: Sequence[Message]) -> bool:
    roles = [message.role for message in messages]
    return bool(roles) and "assistant" not in roles and roles.count("user") <= 1
