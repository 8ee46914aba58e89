"""Builds the next prompt of a branch: system, summary, recent turns, recalled excerpts, newest input."""

import asyncio
import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from uuid import UUID

from prometheus_client import Counter

from app.context.builder import PromptBuilder
from app.context.calibration import calibration_at
from app.context.compaction import last_checkpoint
from app.context.errors import BudgetTooSmall, HeadKeepsMoving
from app.context.notes import NoteWriter
from app.context.plan import Plan, plan_window
from app.context.schemas import Asker, Context, ContextRequest, Report
from app.context.tail import Copies, Tail
from app.llm.windows import window_budget
from app.memory.recall.search import Recall
from app.messages import codec
from app.messages.families import DEFAULT_MODEL, ModelFamily, family_of
from app.messages.model import Message
from app.messages.tokens import message_tokens
from app.messages.vocabulary import encoding_for, is_loaded
from app.offload import run_sized
from app.policy import DEFAULT_MAX_TOKENS, Policy
from app.storage.branch import Branch
from app.storage.database import Database
from app.storage.history import History
from app.storage.repositories.images import with_images
from app.storage.repositories.recall import BranchMoved
from app.storage.repositories.sessions import find_ref
from app.storage.repositories.threads import branch_at

_FRAMING_AT_MOST = 32  # of a message or a call, beyond what the bytes of its JSON cover

_ATTEMPTS = 5
_MESSAGE_WEIGHT = 128  # the work of bounding a message's tokens, in bytes of text
_TOKENS = Counter("antiecho_context_tokens", "Prompt tokens before and after compaction.", ["stage"])
_TOKENS_BEFORE, _TOKENS_AFTER = _TOKENS.labels("before"), _TOKENS.labels("after")


class ContextWindowManager:
    """It writes nothing, and holds no connection while it computes."""

    def __init__(self, database: Database, history: History, recall: Recall) -> None:
        self._database = database
        self._history = history
        self._notes = NoteWriter(history, recall)

    async def build(
        self,
        branch: Branch,
        request: ContextRequest,
        input: list[Message],
        asker: Asker | None = None,
        *,
        leave_out_replies_of: Collection[UUID] = (),
        leave_out_input: Collection[int] = (),
        copies: Copies | None = None,
        if_it_fits: list[Message] | None = None,
    ) -> Context:
        """`input` comes last. The caller has already resolved the request's own `input` and `turn_id`.

        `if_it_fits` is the caller's own rendering of the whole prompt. That very list comes back if it fits.
        """
        if if_it_fits is not None and not _is_within_counts(if_it_fits, branch.policy):
            if_it_fits = None
        vocabulary = family_of(request.model or DEFAULT_MODEL).vocabulary
        if not is_loaded(vocabulary):
            await asyncio.to_thread(encoding_for, vocabulary)
        size = codec.size_of([input, request.system, request.tools, request.response_format])
        default = window_budget(request.window, request.model) if request.window else DEFAULT_MAX_TOKENS
        budget = request.max_tokens or branch.policy.max_tokens or default
        calibration = await calibration_at(self._history, branch, request.model)
        request = request.model_copy(update={"max_tokens": calibration.room_in(budget)})
        for _ in range(_ATTEMPTS):
            builder = await run_sized(size, partial(PromptBuilder, branch, request, input, asker or Asker()))
            builder.input = [entry for entry in builder.input if entry.index not in leave_out_input]
            try:
                context = await self._build(builder, size, leave_out_replies_of, copies or {}, if_it_fits)
            except BranchMoved:
                branch = await self._found_again(branch)
                continue
            except BudgetTooSmall as error:
                required = calibration.corrected(error.fields["required_tokens"])
                raise BudgetTooSmall(required, budget, error.attachment_tokens) from None
            context = context.calibrated(calibration, budget)
            _TOKENS_BEFORE.inc(context.report.tokens_before)
            _TOKENS_AFTER.inc(context.tokens)
            return context
        raise HeadKeepsMoving

    async def _build(
        self,
        builder: PromptBuilder,
        input_size: int,
        muted: Collection[UUID],
        copies: Copies,
        whole: list[Message] | None,
    ) -> Context:
        query = self._notes.early_query(builder)
        if whole is not None:
            size = input_size + _MESSAGE_WEIGHT * len(whole)
            if context := await run_sized(size, partial(_if_surely_fitting, builder, whole)):
                return await self._notes.with_excerpts(builder, context, query)
        tail = Tail(self._history, builder.branch, builder.family, builder.is_readable, copies)
        # The share of recall depends on what the tail holds, and the length of the tail on that share.
        limits = None
        while limits != (limits := builder.limits(tail.entries)):
            checkpoint = last_checkpoint(builder.end_position, limits, builder.family.margin)
            await tail.reach(checkpoint, limits)
        if whole is not None and tail.is_complete:
            tokens = sum(entry.tokens for entry in tail.entries) + builder.input_tokens
            if tokens <= limits.room:
                return await self._notes.with_excerpts(builder, _as_context(builder, whole, tokens), query)
        await tail.find_request(builder.input)
        plan = await run_sized(
            tail.size + input_size, partial(plan_window, tail, builder.input, limits, checkpoint, muted)
        )
        if plan.tokens > limits.room:
            raise BudgetTooSmall(builder.fixed_tokens + plan.tokens, builder.budget)
        notes = await self._notes.notes_for(builder, plan, query or builder.query(tail.entries), muted)
        context = builder.assemble(plan, notes)
        await self._load_images(builder.branch, plan, context)
        return context

    async def _load_images(self, branch: Branch, plan: Plan, context: Context) -> None:
        if any(entry.image_tokens and entry.node for entry in plan.entries):
            stored = [number for number, source in enumerate(context.report.sources) if source.turn_id]
            loaded = await with_images(
                self._database, branch.conversation_id, [context.messages[n] for n in stored]
            )
            for number, message in zip(stored, loaded, strict=True):
                context.messages[number] = message

    async def _found_again(self, branch: Branch) -> Branch:
        """The same tip, after the head has moved. If the tip is erased by now, the head."""
        ref = await find_ref(self._database, branch.conversation_id)
        session = await self._history.session(ref, thread=branch.thread_id)
        found = await branch_at(self._database, session, branch.tip_id)
        return replace(found, ignored=found.ignored | branch.ignored) if found.tip else session.branch


def _is_within_counts(messages: Sequence[Message], policy: Policy) -> bool:
    """The default for `max_images` is for compaction. Only a limit that was set makes a history too long."""
    history = [message for message in messages if message.role != "system"]
    if len(history) > (policy.max_messages or len(history)):
        return False
    return "max_images" not in policy.model_fields_set or (
        sum(len(message.images) for message in history) <= policy.max_images
    )


def _if_surely_fitting(builder: PromptBuilder, messages: list[Message]) -> Context | None:
    """Reads nothing. The count that it reports takes the stored turns' tokens for those of their copies."""
    room = builder.budget - builder.fixed_tokens
    bound = 0
    for message in messages:
        bound += 0 if message.role == "system" else _most_tokens(message, builder.family)
        if bound > room:
            return None
    return _as_context(builder, messages, min(bound, round(builder.end_position * builder.family.margin)))


def _most_tokens(message: Message, family: ModelFamily) -> int:
    size = message.memo(_plain_size)
    return message_tokens(message, family) if size is None else math.ceil(size * family.margin)


def _plain_size(message: Message) -> int | None:
    """No token is shorter than a byte. The size of an attachment says nothing of its cost, though."""
    if message.attachments or message.reasoning:
        return None
    return len(codec.encode(message.raw)) + _FRAMING_AT_MOST * (
        1 + len(message.calls) + len(message.results[1:])
    )


def _as_context(builder: PromptBuilder, messages: list[Message], history_tokens: int) -> Context:
    tokens = builder.fixed_tokens + history_tokens
    return Context(
        messages, tokens, builder.budget, Report(tokens_before=tokens, exact_count=builder.family.exact)
    )
