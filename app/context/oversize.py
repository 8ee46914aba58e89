"""The last resort of compaction: cutting the middle out of messages that are too large."""

from collections.abc import Sequence
from dataclasses import replace

from app.context.entries import Entry
from app.context.steps import Step, step_of, tokens_in
from app.memory.chunks import searchable_text
from app.messages.edits import shortened

LEAST_MESSAGE_TOKENS = 32

_GENEROUS_CHARS_PER_TOKEN = 6
_ATTEMPTS = 6


def cut_to(steps: Sequence[Step], tokens: int) -> list[Step] | None:
    """Small messages stay whole, and the large ones share the rest equally. None if they can't."""
    entries = [entry for step in steps for entry in step.entries]
    left = tokens - sum(entry.uncut_tokens for entry in entries)
    cut: dict[Entry, Entry] = {}
    for done, entry in enumerate(sorted(entries, key=_text_tokens)):
        share = left // (len(entries) - done)
        cut[entry] = _cut_entry(entry, max(share, LEAST_MESSAGE_TOKENS))
        left -= _text_tokens(cut[entry])
        if left < 0:
            return None
    result = [step.map(cut.__getitem__) for step in steps]
    return result if tokens_in(result) <= tokens else None


def cut_alone(step: Step, tokens: int) -> Step:
    """The newest step, when nothing else is left. It may not fit."""
    if cut := cut_to([step], tokens):
        return cut[0]
    if any(entry.keeps_attachments for entry in step.entries):
        return step.map(lambda entry: _cut_entry(entry, LEAST_MESSAGE_TOKENS))
    return _as_plain_text(step, tokens)


def _as_plain_text(step: Step, tokens: int) -> Step:
    """For a step whose bare structure is too large, such as hundreds of parallel calls."""
    last = step.entries[-1]
    texts = (searchable_text(entry.message) for entry in step.entries)
    text = "\n".join(text for text in texts if text) or "[message removed]"
    message = {"role": "user" if last.role == "tool" else last.role, "content": text}
    images = sum(len(entry.image_tokens) + entry.images_removed for entry in step.entries)
    plain = replace(
        last, message=message, in_parallel=False, changed=True, is_cut=True, images_removed=images
    )
    return step_of([_cut_entry(plain, tokens)])


def _cut_entry(entry: Entry, tokens: int) -> Entry:
    """To `tokens` beside what is never cut, or as near as it gets."""
    if _text_tokens(entry) <= tokens:
        return entry
    bare = _shortened(entry, 0, keep_attachments=True)
    if not (keep_attachments := entry.keeps_attachments or _text_tokens(bare) <= tokens):
        bare = _shortened(entry, 0, keep_attachments=False)
    spare = tokens - _text_tokens(bare)
    chars = spare * _GENEROUS_CHARS_PER_TOKEN
    for _ in range(_ATTEMPTS if spare > 0 else 0):
        attempt = _shortened(entry, chars, keep_attachments)
        if _text_tokens(attempt) <= tokens:
            return attempt
        chars = min(chars, len(searchable_text(entry.message)))
        chars = int(0.98 * chars * spare / (_text_tokens(attempt) - _text_tokens(bare)))
    return min(entry, bare, key=_text_tokens)


def _shortened(entry: Entry, chars: int, keep_attachments: bool) -> Entry:
    message = shortened(
        entry.message, chars, keep_attachments=keep_attachments, keep_reasoning=entry.keeps_reasoning
    )
    return entry.rewritten(message, is_cut=True)


def _text_tokens(entry: Entry) -> int:
    return entry.tokens - entry.uncut_tokens
