"""The prompt for a request that holds its whole history. The request is the truth.

If it fits and holds nothing hidden, it is the prompt. Otherwise the stored branch is compacted, with the
client's copy of each message in the place of the stored one.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from uuid import UUID

from app.context.alternation import with_advice
from app.context.schemas import Asker, Context, ContextRequest
from app.context.service import ContextWindowManager
from app.echo.normalize import digest
from app.messages.model import Message
from app.storage.branch import Branch
from app.turns.alignment import Search
from app.turns.content import digests_of
from app.turns.sent_history import SentHistory

_NO_SUMMARY_TOKENS = 2**62


@dataclass(slots=True)
class SentPositions:
    """Where the request holds the messages of a branch's turns and of the input after them, by index."""

    of_turns: dict[UUID, dict[int, int]] = field(default_factory=dict)
    of_input: list[int | None] = field(default_factory=list)
    has_hidden: bool = False  # the request holds what is ignored, forgotten or erased
    is_trimmed: bool = False  # it lacks some of the branch


async def find_copies(search: Search, branch: Branch, input: list[Message]) -> SentPositions:
    search, sent = search.on(branch), search.sent
    if sent.new_after(branch) == input:
        return _in_order(sent, len(input))
    turns = await search.tail()
    if len(turns) > len(sent.messages):  # a trimming client may keep the opening
        turns = [turn for turn in await search.opening() if turn.depth < turns[0].depth] + turns
    cursor, copies = _Cursor(sent), SentPositions()
    given = digests_of(input, await search.history.database.digests())
    copies.of_input = [cursor.take(each) for each in reversed(given)][::-1]
    for turn in reversed(turns):
        found = {}
        for index in reversed(range(len(turn.message_digests))):
            if (place := cursor.take(turn.message_digests[index])) is not None:
                found[index] = place
            elif turn.id not in branch.ignored and turn.message_digests[index] not in sent.blank:
                copies.is_trimmed = True
        if found:
            copies.of_turns[turn.id] = found
    copies.has_hidden = (
        sent.before_forget is not None or cursor.has_skipped or not branch.ignored.isdisjoint(copies.of_turns)
    )
    return copies


def _in_order(sent: SentHistory, new_count: int) -> SentPositions:
    of_turns, start = {}, 0
    for turn in sent.whole_branch:
        of_turns[turn.node.id] = dict(enumerate(sent.indexes[start : turn.node.messages_through]))
        start = turn.node.messages_through
    return SentPositions(of_turns, list(sent.indexes[-new_count:]))


async def build_prompt(
    contexts: ContextWindowManager,
    branch: Branch,
    request: ContextRequest,
    asker: Asker,
    sent: list[Message],
    input: list[Message],
    copies: SentPositions,
    without_text: str | None,
) -> Context:
    """`request.system` must be the system messages of `sent`. Replies that say `without_text` go."""
    given = [
        message if place is None else sent[place]
        for place, message in zip(copies.of_input, input, strict=True)
    ]
    repeated = {index for index, message in enumerate(given) if without_text and _says(message, without_text)}
    is_whole = not (copies.has_hidden or copies.is_trimmed or repeated or request.leave_out_replies_of)
    whole = advised(sent, request) if is_whole else None
    context = await contexts.build(
        branch if is_whole else _with_all_images(branch, sent),
        request,
        advised(given, request),
        asker,
        leave_out_replies_of=request.leave_out_replies_of,
        leave_out_input=repeated,
        copies={
            turn_id: {index: sent[place] for index, place in places.items()}
            for turn_id, places in copies.of_turns.items()
        },
        if_it_fits=whole,
    )
    if context.report.sources and (copies.of_turns or any(copies.of_input)):
        _put_systems_back(context, sent, copies)
    context.is_unchanged = context.messages == sent
    return context


def advised(messages: list[Message], request: ContextRequest) -> list[Message]:
    return with_advice(messages, request.advice) if request.advice else messages


def _says(message: Message, text: str) -> bool:
    """A history that is stored for the first time is all input, earlier replies included."""
    return message.role == "assistant" and not message.calls and digest(message.text) == digest(text)


def without_summary_and_recall(branch: Branch, request: ContextRequest) -> tuple[Branch, ContextRequest]:
    """The summary and the excerpts quote what is stored, which may be more than the request holds."""
    policy = branch.policy.overridden_by({"summary_token_threshold": _NO_SUMMARY_TOKENS})
    return replace(branch, policy=policy), request.model_copy(update={"recall_tokens": 0})


def _with_all_images(branch: Branch, sent: Sequence[Message]) -> Branch:
    """Leaving a turn out is no reason to drop the images of others."""
    count = sum(len(message.images) for message in sent)
    if "max_images" in branch.policy.model_fields_set or count <= branch.policy.max_images:
        return branch
    return replace(branch, policy=branch.policy.overridden_by({"max_images": count}))


def _put_systems_back(context: Context, sent: Sequence[Message], copies: SentPositions) -> None:
    """A context has them all first. A later one goes back behind what stood before it, if any is left."""
    systems = [place for place, message in enumerate(sent) if message.role == "system"]
    if systems == list(range(len(systems))):
        return
    keyed, last = [], -1
    pairs = list(zip(context.messages, context.report.sources, strict=True))
    for _, source in pairs[len(systems) :]:
        if source.turn_id:
            last = copies.of_turns.get(source.turn_id, {}).get(source.index or 0, last)
        elif source.part == "input" and source.index is not None and source.index < len(copies.of_input):
            last = max(last, copies.of_input[source.index] or 0)
        keyed.append(last)
    first = next((place for place in keyed if place >= 0), len(sent))
    opening = [-2 if place < first else place for place in systems]
    ordered = sorted(zip([*opening, *keyed], pairs, strict=True), key=lambda item: item[0])
    context.messages = [message for _, (message, _) in ordered]
    context.report.sources = [source for _, (_, source) in ordered]


class _Cursor:
    """Finds stored messages among those that were sent, from the last to the first."""

    def __init__(self, sent: SentHistory) -> None:
        self._sent = sent
        self._end = len(sent.digests)
        self._unfound = sum(each not in sent.blank for each in sent.digests)
        self._places: dict[int, list[int]] = defaultdict(list)
        for index, each in enumerate(sent.digests):
            self._places[each].append(index)

    @property
    def has_skipped(self) -> bool:
        return self._unfound > 0

    def take(self, stored: int) -> int | None:
        """Its index in the request. A blank message could be any other, so it is only looked for in place."""
        places = self._places[stored]
        while places and places[-1] >= self._end:
            places.pop()
        is_blank = stored in self._sent.blank
        if not places or (is_blank and places[-1] != self._end - 1):
            return None
        self._end = places[-1]
        self._unfound -= not is_blank
        return self._sent.indexes[self._end]
