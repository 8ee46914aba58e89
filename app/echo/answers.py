"""Sorts of reply that may rightly come again: a refusal, data and a label."""

import json
import re

from app.echo.exchange import Exchange
from app.echo.lexicon import pattern
from app.echo.reply import SHORT_REPLY_WORDS, Reply, length_in_words

_JUDGED_CHARS = 1500  # a refusal comes early in its reply
_MAX_LABEL_WORDS = 6
_MAX_FIELD_WORDS = 12

_DECLINES, _RULES_OUT, _FAILS = pattern("declines"), pattern("rules_out"), pattern("fails")
_PERSONAL = pattern("personal")
_SENTENCE_END = re.compile(r"[.!?;\n]")
_FENCE = re.compile(r"\A```\w{0,10}\s|```\Z")
_ELEMENTS = re.compile(r"<[\w-]+[^<>]*>\s*<.*>|(?:<[\w-]+>[^<>]{0,40}</[\w-]+>\s*)+", re.S)
_FIELD = re.compile(
    r"\W{0,6}\w[\w -]{0,30}(?:[:=] ?\S.*|:)|[^,|\t]{1,30}(?:(?:,(?! )| ?[|\t>/] ?)[^,|\t>/]{1,30})+"
)


def refuses(turn: Exchange, *, is_pressed: bool) -> bool:
    """Whether it declines something. Failing to find or understand is no refusal."""
    if any(message.get("refusal") for message in turn.output):
        return True
    return turn.reply is not None and any(
        (_DECLINES.search(sentence) or (is_pressed and _RULES_OUT.search(sentence)))
        and not _FAILS.search(sentence)
        for sentence in _SENTENCE_END.split(_opening(turn.reply))
    )


def admits_failure(reply: Reply) -> bool:
    return bool(_FAILS.search(_opening(reply)))


def is_data(reply: Reply) -> bool:
    """JSON, XML, or lines of fields. A sentence that is only wrapped in them is still a sentence."""
    text = _FENCE.sub("", reply.text.strip()).strip()
    if not reply.is_whole or not text:
        return False
    if text[0] == "<":
        is_wrapped = text.count("<") == 2 and _is_sentence(text.partition(">")[2].partition("<")[0])
        return bool(_ELEMENTS.fullmatch(text)) and not is_wrapped
    if text[0] not in "{[":
        return not reply.is_short and all(_is_field(line) for line in text.splitlines() if line.strip())
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return False
    values = list(value.values()) if isinstance(value, dict) else []
    return not (len(values) == 1 and isinstance(values[0], str) and _is_sentence(values[0]))


def is_label(reply: Reply) -> bool:
    """A few words that make no sentence. Fewer still are excused as a short reply."""
    is_brief = SHORT_REPLY_WORDS <= length_in_words(reply.tokens[:40]) <= _MAX_LABEL_WORDS
    return is_brief and not _is_sentence(reply.plain)


def _is_field(line: str) -> bool:
    return len(line.split()) <= _MAX_FIELD_WORDS and bool(_FIELD.fullmatch(line)) and not _is_sentence(line)


def _is_sentence(text: str) -> bool:
    text = text.strip().lower()
    return text.endswith((".", "!", "?", "。")) or bool(_PERSONAL.search(text) or _FAILS.search(text))


def _opening(reply: Reply) -> str:
    return reply.plain[:_JUDGED_CHARS].lower()
