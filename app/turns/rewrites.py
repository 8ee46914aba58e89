"""Messages that a client changes by habit before it sends them again, which is no edit.

Agent frameworks append to a reply or write its calls out as text. Retrieval code adds passages to the newest
user message, and takes them out next time. A rewritten form is recognised by its text once. From then on its
keyed digest stands for the stored message, also after an erase.
"""

import re

from app.messages.calls import ToolCall, answered_call_id, calls_of
from app.messages.identity import identity_of
from app.messages.shapes import Message, role_of
from app.messages.text import text_of

_WORD = re.compile(r"[a-z0-9]+|[^\W_]")  # by the character in scripts that may have no spaces
_TELLING_WORDS = 4
_LEAST_RETRIEVED_WORDS = 3


def is_rewrite(stored: Message, sent: Message) -> bool:
    if role_of(stored) != role_of(sent):
        return False
    if role_of(stored) == "assistant":
        return _holds_reply(sent, stored)
    return answered_call_id(stored) == answered_call_id(sent) and _had_text_added(stored, sent)


def _holds_reply(sent: Message, reply: Message) -> bool:
    said, resent = _words(text_of(reply)), _words(text_of(sent))
    calls = calls_of(reply)
    # A short reply turns up inside others by chance: "fine" is in "not fine".
    if not (said in resent if calls or _count(said) >= _TELLING_WORDS else resent.startswith(said)):
        return False
    if not calls:
        return _count(said) > 0
    if calls_of(sent):
        return identity_of(sent | {"content": None}) == identity_of(reply | {"content": None})
    return all(_writes_out(resent, call) for call in calls)


def _writes_out(words: str, call: ToolCall) -> bool:
    has_id = bool(call.id) and _words(call.id) in words
    return _words(call.name) in words and (has_id or {*_words(call.arguments).split()} <= {*words.split()})


def _had_text_added(stored: Message, sent: Message) -> bool:
    whole, kept = _words(text_of(stored)), _words(text_of(sent))
    added = _count(whole) - _count(kept)
    is_passage = added >= _LEAST_RETRIEVED_WORDS or (added > 0 and "\n" in text_of(stored))
    return is_passage and _count(kept) > 0 and kept in whole


def _words(text: str) -> str:
    """With a space on both sides of each, so that one text is in another only word for word."""
    return " ".join(["", *_WORD.findall(text.lower()), ""])


def _count(words: str) -> int:
    return words.count(" ") - 1
