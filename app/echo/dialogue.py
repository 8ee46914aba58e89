"""Finds talk that goes nowhere: the user's words given back, a question asked again, thanks without end."""

import re

from app.echo import user_intent
from app.echo.exchange import Exchange
from app.echo.excuses import admits_failure
from app.echo.lexicon import pattern
from app.echo.reply import Reply, length_in_words
from app.echo.window import Repeat, Window

_RECENT_TURNS = 20
_ANSWER_TURNS = 4
_BRIEF_CHARS = 400
_JUDGED_CHARS = 1500
_LEAD_IN_WORDS = 3  # "You asked: …"
_COURTESY_ROUNDS = 4
_COURTEOUS_SHARE = 0.6

_COURTESY, _ASKS, _PERSONAL = pattern("courtesies"), pattern("asks"), pattern("personal")
_DOUBTS = pattern("doubts")
_CLAUSE = re.compile(r"[^.,;:!\n]+")
_SENTENCE = re.compile(r"[^.!?\n]+\??")
_BUSINESS = re.compile(r"[?\d`=/@]")
_VALUE = re.compile(r"[a-z\d.+_-]{1,64}@[a-z\d.-]{1,64}[a-z]|(?=[a-z\d/-]{3})[a-z]{0,9}-?\d[a-z\d/-]*")


def detect_parrot(window: Window) -> Repeat | None:
    asked, reply = window.turn.request, window.turn.reply
    if not (asked and reply and _gives_back(asked, reply)) or window.excuses.only_calls(window.turn):
        return None
    if reply.is_short or _is_courteous([reply]):
        return None
    earlier = [(turn.request, turn.reply) for turn in window.earlier if turn.request and turn.reply]
    is_ordered = any(_orders_text_back(turn) for turn in (*window.earlier, window.turn))
    if not is_ordered and not _should_answer(asked, earlier[-_RECENT_TURNS:]):
        return None
    return Repeat(
        "parrot",
        "The reply gives back the user's message",
        "You only gave the user's message back. Respond to it, unless your task is to return it as it is.",
        excuse="asked_to_repeat" if is_ordered else None,
    )


def _gives_back(asked: Reply, reply: Reply) -> bool:
    if not (asked.is_whole and 0.8 * len(asked.text) <= len(reply.text) <= len(asked.text) + 40):
        return False
    if ("?" in asked.tokens) != ("?" in reply.tokens):
        return False
    theirs, own = _words(asked), _words(reply)
    # A statement is often read back with a word or two, to confirm it.
    lead_in = _LEAD_IN_WORDS if "?" in asked.tokens else 0
    return bool(theirs) and own[-len(theirs) :] == theirs and length_in_words(own[: -len(theirs)]) <= lead_in


def _orders_text_back(turn: Exchange) -> bool:
    orders = (message.text for message in turn.input if message.role in ("system", "user"))
    return any(map(user_intent.asks_for_own_text_back, orders))


def _should_answer(asked: Reply, earlier: list[tuple[Reply, Reply]]) -> bool:
    """The system prompt is not stored, so only its earlier replies tell a proofreader from a parrot."""
    edits = [(old, new) for old, new in earlier if _overlap(old, new) > 0.6]
    if any(not _gives_back(old, new) for old, new in edits) or len(edits) == _RECENT_TURNS:
        return False
    if len(edits) < len(earlier):
        return True
    return all(_PERSONAL.search(text.plain.lower()) for text in (asked, *(old for old, _ in edits)))


def _overlap(first: Reply, second: Reply) -> float:
    one, other = set(_words(first)), set(_words(second))
    return len(one & other) / max(len(one), len(other), 1)


def _words(text: Reply) -> list[str]:
    return [token for token in text.tokens if token[0].isalnum()]


def detect_courtesies(window: Window) -> Repeat | None:
    turns = [*window.earlier[1 - _COURTESY_ROUNDS :], window.turn]
    texts = [text for turn in turns for text in (turn.request, turn.reply) if text and not turn.has_calls]
    if len(texts) < 2 * _COURTESY_ROUNDS or not all(
        map(_is_courteous, (texts[-2:], texts[::2], texts[1::2]))
    ):
        return None
    if any(map(_orders_text_back, window.earlier)):
        return None
    return Repeat(
        "no_progress",
        f"The last {_COURTESY_ROUNDS} turns only trade thanks and goodbyes",
        "The conversation is over, and both sides are only trading courtesies. If any work is left, do it. "
        "Otherwise end the conversation, with no further thanks or farewell.",
        [(turn, 1.0) for turn in reversed(turns[:-1])],
    )


def _is_courteous(texts: list[Reply]) -> bool:
    if any(len(text.text) > _BRIEF_CHARS or _BUSINESS.search(text.plain) for text in texts):
        return False
    clauses = [clause for text in texts for clause in _CLAUSE.findall(text.plain.lower())]
    courteous = sum(len(clause) for clause in clauses if _COURTESY.search(clause))
    return courteous >= _COURTEOUS_SHARE * sum(map(len, clauses))


def detect_repeated_question(window: Window) -> Repeat | None:
    turn, reply = window.turn, window.turn.reply
    if not (reply and turn.request and window.replies) or window.excuses.only_calls(turn) or turn.has_calls:
        return None
    if len(turn.request.text) > _BRIEF_CHARS or not (question := _question_in(reply)):
        return None
    # A value that was refused, or that the reply reads back, is rightly asked about.
    if admits_failure(reply) or _DOUBTS.search(reply.plain.lower()):
        return None
    asked = window.replies[0][0]
    if asked is not window.earlier[-1] or not _asks_again(window, question, turn.request, reply):
        return None
    return Repeat(
        "repeated_question",
        f"Asks again for what the user supplied after {asked.label}",
        "The user has already answered this. Use their answer, or say what is wrong with it.",
        [(asked, 1.0)],
        "asked_to_repeat" if user_intent.asks_to_repeat(turn.request.text) else None,
    )


def _asks_again(window: Window, question: Reply, answer: Reply, reply: Reply) -> bool:
    earlier = window.replies[0][1]
    if not (first := _question_in(earlier)) or not (kept := first.found_in(question)):
        return False
    before = [turn.request for turn in window.earlier[-_ANSWER_TURNS:] if turn.request]
    if not (given := _values_in(answer) - _values_in(earlier)):
        # One word may answer several questions, so it counts only if the user insists on it.
        words = (answer.senses - earlier.senses) & frozenset().union(*(said.senses for said in before))
        return bool(words - reply.senses) and user_intent.complains_of_repeats(answer.text)
    if _values_in(question) - _values_in(first) or not given.isdisjoint(_values_in(reply)):
        return False
    is_same = kept == len(first.gist) and question.found_in(first) == len(question.gist)
    # Other words may ask for something else, until the user gives the same answer twice.
    return is_same or any(given <= _values_in(said) for said in before)


def _question_in(reply: Reply) -> Reply | None:
    if len(reply.text) > _JUDGED_CHARS:
        return None
    asking = [sentence for sentence in _SENTENCE.findall(reply.plain) if _ASKS.search(sentence.lower())]
    return Reply(". ".join(asking)) if asking else None


def _values_in(text: Reply) -> set[str]:
    return set(_VALUE.findall(text.plain[:_JUDGED_CHARS].lower()))
