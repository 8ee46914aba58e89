"""Tells whether a caller's whole history may be the prompt as it is."""

import math
from collections.abc import Sequence

from app.context.draft import Draft
from app.context.entries import Entry
from app.context.request import Context, Report
from app.messages import codec
from app.messages.images import images_of, parts_of
from app.messages.models import ModelFamily
from app.messages.shapes import Message, role_of
from app.messages.tokens import message_tokens
from app.policy import Policy

_FRAMING_AT_MOST = 32  # of a message or a call, beyond what the bytes of its JSON cover


def is_within_counts(messages: Sequence[Message], policy: Policy) -> bool:
    """The default for `max_images` is for compaction. Only a limit that was set makes a history too long."""
    history = [message for message in messages if role_of(message) != "system"]
    if len(history) > (policy.max_messages or len(history)):
        return False
    return "max_images" not in policy.model_fields_set or (
        sum(len(images_of(message)) for message in history) <= policy.max_images
    )


def if_surely_fitting(draft: Draft, messages: list[Message]) -> Context | None:
    """Reads nothing. The count that it reports takes the stored turns' tokens for those of their copies."""
    room = draft.budget - draft.fixed_tokens
    bound = 0
    for message in messages:
        bound += 0 if role_of(message) == "system" else _most_tokens(message, draft.family)
        if bound > room:
            return None
    return _as_context(draft, messages, min(bound, round(draft.end_position * draft.family.margin)))


def if_fitting(draft: Draft, messages: list[Message], stored: Sequence[Entry]) -> Context | None:
    """`stored` are the entries of the whole branch."""
    tokens = sum(entry.tokens for entry in stored) + draft.input_tokens
    return _as_context(draft, messages, tokens) if draft.fixed_tokens + tokens <= draft.budget else None


def _most_tokens(message: Message, family: ModelFamily) -> int:
    """No token is shorter than a byte. The size of an attachment says nothing of its cost, though."""
    if any("text" not in part for part in parts_of(message)):
        return message_tokens(message, family)
    framing = _FRAMING_AT_MOST * (1 + len(message.get("tool_calls") or ()))
    return math.ceil((len(codec.encode(message)) + framing) * family.margin)


def _as_context(draft: Draft, messages: list[Message], history_tokens: int) -> Context:
    tokens = draft.fixed_tokens + history_tokens
    return Context(
        messages, tokens, draft.budget, Report(tokens_before=tokens, exact_count=draft.family.exact)
    )
