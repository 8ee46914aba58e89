"""Where new input goes: into which thread, below which turn, and how much of it is new."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple
from uuid import UUID

from app.context.schemas import ContextRequest
from app.messages.model import Message
from app.storage.branch import Branch
from app.storage.database import Executor
from app.storage.errors import TurnErased
from app.storage.history import History
from app.storage.repositories.images import with_images
from app.storage.repositories.resent_histories import threads_sharing
from app.storage.repositories.sessions import UNSAVED, Session, in_thread
from app.storage.repositories.threads import branch_at, ignore_set, save_ignore_set
from app.storage.rows import TurnRow, require_row
from app.turns.alignment import Alignment, Search, align
from app.turns.prompt import find_copies
from app.turns.sent_history import SentHistory

_TELLING_REPLIES = 32
_ANY_LENGTH = 2**31 - 1


class Placement(NamedTuple):
    """`search` is what was learnt in lining a whole history up.

    `takes_flags` says that the branch has the ignore flags of the one that it replaces, and not its tip's.
    """

    branch: Branch
    input: list[Message]
    search: Search | None = None
    takes_flags: bool = False


async def place_history(
    history: History, session: Session, branch: Branch, sent: SentHistory, *, needs_reply: bool = False
) -> Placement:
    """Within one thread. With `needs_reply`, only a history that holds one of its replies continues it."""
    return await _placed(history, session, await align(history, branch, sent, needs_reply=needs_reply))


async def choose_thread(
    history: History, session: Session, sent: SentHistory, *, may_start: bool
) -> tuple[Session, Placement]:
    """The unnamed thread that the history continues. If none, a new one, or else `session`'s own."""
    tried: dict[UUID, tuple[Session, Alignment]] = {}
    for thread_id in await _threads_that_share(history, session, sent):
        thread = await in_thread(history.database, session, thread_id)
        alignment = await align(history, thread.branch, sent, needs_reply=may_start)
        tried[thread_id] = thread, alignment
        if alignment.continues and alignment.parent_id == thread.branch.tip_id and not is_busy(thread):
            break
    continued = [each for each in tried.values() if each[1].continues]
    if continued:
        thread, alignment = max(continued, key=_preference)
        return thread, await _placed(history, thread, alignment)
    if session.thread_id not in tried and not (may_start and session.is_thread_saved and not sent.replies()):
        tried[session.thread_id] = session, await align(history, session.branch, sent, needs_reply=may_start)
    for thread, alignment in tried.values():
        is_own = thread.thread_id == session.thread_id
        if await _belongs(thread, alignment) if may_start else is_own:
            return thread, await _placed(history, thread, alignment)
    thread = session.in_new_thread()
    return thread, await place_history(history, thread, thread.branch, sent)


async def keep_thread(history: History, session: Session, sent: SentHistory) -> tuple[Session, Placement]:
    """For a retry. Its first try may have left the thread empty, and another agent have started in it."""
    alignment = await align(history, session.branch, sent, needs_reply=True)
    if alignment.continues or not await alignment.search.opening():
        return session, await _placed(history, session, alignment)
    thread = session.in_new_thread()
    return thread, await place_history(history, thread, thread.branch, sent)


async def extension_of(history: History, session: Session, sent: SentHistory) -> Placement | None:
    """Its place at the head, if the history holds all of the active branch."""
    alignment = await align(history, session.branch, sent, needs_reply=True)
    if alignment.parent_id != session.branch.tip_id:
        return None
    copies = await find_copies(alignment.search, session.branch, alignment.new)
    return None if copies.is_trimmed else Placement(session.branch, alignment.new, alignment.search)


def is_busy(thread: Session) -> bool:
    return thread.open_turn is not None and thread.open_turn.is_live


async def with_flags_saved(executor: Executor, placement: Placement) -> Placement:
    """A turn inherits its parent's ignore set, so the tip shows the new one. Its stored row keeps its own."""
    branch = placement.branch
    if not placement.takes_flags or branch.tip is None:
        return placement
    set_id = await save_ignore_set(executor, branch.conversation_id, branch.ignored)
    return placement._replace(branch=replace(branch, tip=branch.tip._replace(ignore_set_id=set_id)))


async def branch_before(executor: Executor, session: Session, row: TurnRow) -> Branch:
    """What a turn stands on. Flags that an open one took over hold, unless its parent has got newer ones."""
    branch = await branch_at(executor, session, row.parent_id)
    if branch.is_active or branch.tip is None or row.status != "PROCESSING":
        return branch
    if (row.ignore_set_id or 0) <= (branch.tip.ignore_set_id or 0):
        return branch
    tip = branch.tip._replace(ignore_set_id=row.ignore_set_id)
    return replace(branch, tip=tip, ignored=await ignore_set(executor, row.ignore_set_id))


def without_system(messages: list[Message]) -> list[Message]:
    """A system prompt may change with every request, and is never stored as history."""
    return [message for message in messages if message.role != "system"]


def with_system_of(request: ContextRequest, messages: list[Message]) -> ContextRequest:
    """The system prompt of a whole history, unless the request has its own."""
    if request.system is not None:
        return request
    return request.model_copy(update={"system": [each for each in messages if each.role == "system"]})


async def placement_of(history: History, session: Session, row: TurnRow) -> Placement:
    """Where a stored turn's own input stands."""
    body = await history.body(row)
    return Placement(
        await branch_before(history.database, session, row),
        await with_images(history.database, session.id, body.input),
    )


async def pending_placement(history: History, session: Session) -> Placement:
    """The open turn's input if there is one, and else nothing after the head."""
    if session.open_turn is not None and session.open_turn.is_live:
        with suppress(TurnErased):  # since the session was read
            row = await require_row(history.database, session.id, session.open_turn.id)
            return await placement_of(history, session, row)
    return Placement(session.branch, [])


async def _placed(history: History, session: Session, alignment: Alignment) -> Placement:
    searched = alignment.search.branch
    if alignment.parent_id == searched.tip_id:
        return Placement(searched, alignment.new, alignment.search)
    branch = await branch_at(history.database, session, alignment.parent_id)
    ignored = branch.ignored
    if searched.is_active:  # a branch that was named keeps its own flags
        ignored = searched.ignored | branch.ignored if branch.off_path_ids else searched.ignored
    return Placement(
        replace(branch, ignored=ignored), alignment.new, alignment.search, ignored != branch.ignored
    )


async def _threads_that_share(history: History, session: Session, sent: SentHistory) -> list[UUID]:
    """The likeliest first. A thread is known by its replies, so a history that has none reads nothing."""
    if (
        session.thread_name is None
        and sent.replies()
        and sent.new_after(session.branch)
        and not is_busy(session)
    ):
        return [session.thread_id]
    replies: list[int] = []
    inputs: list[int] = []
    for part in filter(None, (sent.before_forget, sent)):
        replies += (part.digests[index] for index in part.replies())
        inputs += (part.digests[index - 1] for index in part.replies() if index)
    if session.id == UNSAVED or not replies:
        return []
    replies, inputs = replies[-_TELLING_REPLIES:], inputs[-_TELLING_REPLIES:]
    # A history that opens with a reply may have been trimmed inside its turn.
    room = _ANY_LENGTH if sent.before_forget or sent.replies()[0] == 0 else sent.replies()[-1] + 1
    return await threads_sharing(history.database, session.id, replies, inputs, room)


def _preference(tried: tuple[Session, Alignment]) -> tuple[int, bool, bool]:
    thread, alignment = tried
    return alignment.known, alignment.parent_id == thread.branch.tip_id, not is_busy(thread)


async def _belongs(thread: Session, alignment: Alignment) -> bool:
    """A history goes on in the thread in which it was forgotten, so that an undo joins the two again."""
    search, sent = alignment.search, alignment.search.sent
    if alignment.continues or not thread.is_thread_saved:
        return True
    was_forgotten = sent.before_forget or any(sent.digests[index] in search.gone for index in sent.replies())
    return bool(was_forgotten) and not is_busy(thread) and not await search.opening()
