"""Messages that a client changes by habit before it sends them again, which is no edit.

Agent frameworks append to a reply or write its calls out as text. Retrieval code adds passages to the newest
user message, and takes them out next time. A rewritten form is recognised by its text once. From then on its
keyed digest stands for the stored message, also after an erase.
"""

import re

from app.messages.identity import identity_of
from app.messages.model import Message
from app.messages.parts import ToolCall

_WORD = re.compile(r"[a-z0-9]+|[^\W_]")  # by the character in scripts that may have no spaces
_TELLING_WORDS = 4
_LEAST_RETRIEVED_WORDS = 3


def is_rewrite(stored: Message, sent: Message) -> bool:
    if stored.role != sent.role:
        return False
    if stored.role == "assistant":
        return _holds_reply(sent, stored)
    answered = [result.call_id for result in stored.results]
    return answered == [result.call_id for result in sent.results] and _had_text_added(stored, sent)


def _holds_reply(sent: Message, reply: Message) -> bool:
    said, resent = _words(reply.text), _words(sent.text)
    calls = reply.calls
    # A short reply turns up inside others by chance: "fine" is in "not fine".
    if not (said in resent if calls or _count(said) >= _TELLING_WORDS else resent.startswith(said)):
        return False
    if not calls:
        return _count(said) > 0
    if sent.calls:
        return identity_of(sent.without_text()) == identity_of(reply.without_text())
    return all(_writes_out(resent, call) for call in calls)


def _writes_out(words: str, call: ToolCall) -> bool:
    has_id = bool(call.id) and _words(call.id) in words
    return _words(call.name) in words and (has_id or {*_words(call.arguments).split()} <= {*words.split()})


def _had_text_added(stored: Message, sent: Message) -> bool:
    whole, kept = _words(stored.text), _words(sent.text)
    added = _count(whole) - _count(kept)
    is_passage = added >= _LEAST_RETRIEVED_WORDS or (added > 0 and "\n" in stored.text)
    return is_passage and _count(kept) > 0 and kept in whole


def _words(text: str) -> str:
    """With a space on both sides of each, so that one text is in another only word for word."""
    return " ".join(["", *_WORD.findall(text.lower()), ""])


def _count(words: str) -> int:
    return words.count(" ") - 1
