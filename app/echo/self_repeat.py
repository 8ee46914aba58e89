"""Finds one reply that goes round in circles."""

import re
from collections import Counter

from app.echo.code import looks_like_code, without_code
from app.echo.exact import same_replies
from app.echo.near.statement import SENTENCE_END
from app.echo.normalize import normalize
from app.echo.reply import Reply, length_in_words
from app.echo.window import Repeat, Window

_JUDGED_CHARS = 30_000  # at each end: a model that circles keeps on to its last token
_GRAM = 4
_MIN_CIRCLING_WORDS = 12
_MIN_SHORT_ROUNDS = 8  # "no, no, no" is emphasis
_MIN_SENTENCE_WORDS = 4
_STRUCTURED_LINE = re.compile(
    r"\s*(?:[-*+•]\s|\d{1,4}[.)]\s|[\"'\[{<#]\S*[:,]|\[?\d[\d:/-]{4})| {4}|.*?(?:\||\t|\w,\w+,\w)"
)


def detect_self_repeat(window: Window) -> Repeat | None:
    rounds = _rounds_in(window.turn.reply) if window.turn.reply else 0
    if not rounds or same_replies(window):  # an excuse for saying it again covers all of it
        return None
    return Repeat(
        "self_repeat",
        f"The reply says the same passage {rounds} times",
        "Your reply went round in circles. Answer again, make each point once, and then stop.",
        excuse=window.excuses.for_self_repeat(),
    )


def _rounds_in(reply: Reply) -> int:
    """How often the reply's prose says the same thing, or 0 if it does not circle."""
    tokens = reply.tokens
    if reply.is_whole and len(tokens) - len(set(zip(tokens, tokens[1:], tokens[2:], strict=False))) < 8:
        return 0
    text = reply.text
    if len(text) > 2 * _JUDGED_CHARS:
        fence = "```\n" * (text.count("```", _JUDGED_CHARS, -_JUDGED_CHARS) % 2)
        text = text[:_JUDGED_CHARS] + "\n" + fence + text[-_JUDGED_CHARS:]
    lines = without_code(text).splitlines()
    prose = "\n".join(line for line in lines if not (_STRUCTURED_LINE.match(line) or looks_like_code(line)))
    sentences = [normal for sentence in SENTENCE_END.split(prose) if (normal := normalize(sentence))]
    return _back_to_back(" ".join(sentences).split()) or _scattered(sentences)


def _back_to_back(tokens: list[str]) -> int:
    """The rounds of a passage that follows itself three times or more."""
    last_seen: dict[tuple[str, ...], int] = {}
    period = run = 0
    for end in range(_GRAM, len(tokens) + 2):
        gram = tuple(tokens[end - _GRAM : end])
        if period and end <= len(tokens) and tokens[end - 1] == tokens[end - 1 - period]:
            run += 1
        else:
            if period and _is_circle(tokens[end - 1 - period : end - 1], rounds := 1 + run // period):
                return rounds
            period, run = end - last_seen.get(gram, end), _GRAM
        last_seen[gram] = end
    return 0


def _is_circle(passage: list[str], rounds: int) -> bool:
    if rounds < 3:
        return False
    words = length_in_words([token for token in passage if token[0].isalpha()])
    return words * rounds >= _MIN_CIRCLING_WORDS and (words >= 3 or rounds >= _MIN_SHORT_ROUNDS)


def _scattered(sentences: list[str]) -> int:
    """The count of a sentence that keeps coming back, if such sentences make up most of the reply."""
    counts = Counter(sentences)
    returning = {
        sentence: count
        for sentence, count in counts.items()
        if count >= 3 and length_in_words(sentence.split()) >= _MIN_SENTENCE_WORDS
    }
    size = sum(len(sentence) * count for sentence, count in returning.items())
    return max(returning.values()) if size > 0.65 * sum(map(len, sentences)) else 0
