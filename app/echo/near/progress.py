"""Whether one reply proposes, promises or is busy with what the other reports as done."""

import re

from app.echo.lexicon import grammar, pattern
from app.echo.near.comparison import Comparison
from app.echo.near.statement import ComparedText
from app.echo.near.words import FRAMING, Word, meaningful, senses_of, size_of, stem_of

_QUESTION = re.compile(r"[?吗嗎]|[すう]か|ไหม")
# A question, something still ahead, and something done.
_FOREIGN_MARKS = _QUESTION, pattern("foreign_ahead"), pattern("foreign_done")
_CONDITIONS = frozenset(("if", "before", "unless", "once", "when", "after", "until", "whether"))
_AHEAD = frozenset(
    (
        "will",
        "shall",
        "should",
        "can",
        "could",
        "would",
        "going",
        "let",
        "want",
        "like",
        "about",
        "ready",
        "need",
    )
)
_UNDER_WAY = frozenset(("am", "is", "are", "now", "currently", "still", "suggest", "recommend", "try"))
_BEHIND = frozenset(
    ("have", "has", "had", "been", "was", "were", "is", "are", "i", "we", "successfully", "now")
)
_PAST_FORMS = frozenset(grammar("past_forms"))
_ACTIONS = frozenset(map(stem_of, grammar("actions")))
_PROPOSAL = re.compile(
    r"\?|\b(?:confirm|(?:i|we)(?:'ll| will| can| could|'m going| am going|'m about)|let me)\b", re.I
)
_CLAIM = re.compile(r"\b(?:I|we)(?:'ve| have)(?: just| now| already| successfully)? (\w+)", re.I)
_OFFERS_TO_ACT = re.compile(r"\b(?:(?:shall|should) (?:I|we)|(?:want|like) (?:me|us) to)\b", re.I)
_SETTLED = re.compile(
    r"\b(?:all set|^you have an? (?:table|seat|room|booking|reservation|appointment)"
    r"|(?:is|are|'s|'re) (?:now|set|done|yours|complete)|successful(?:ly)?)\b",
    re.I,
)


def progress_differs(pair: Comparison) -> bool:
    if not pair.english:
        return _foreign_settles(pair.old, pair.new, pair) or _foreign_settles(pair.new, pair.old, pair)
    if _settles(pair.old.text, pair.new.text) or _settles(pair.new.text, pair.old.text):
        return True
    old, new = _progress(pair.old), _progress(pair.new)
    return _completes(pair.old, pair.new, old, new) or _completes(pair.new, pair.old, new, old)


def _foreign_settles(offer: ComparedText, answer: ComparedText, pair: Comparison) -> bool:
    asks, ahead, done = (
        bool(mark.search(offer.text.lower())) - bool(mark.search(answer.text.lower())) for mark in _FOREIGN_MARKS
    )
    # A closing "all right?" leaves a statement a statement.
    own = {word.stem for word in pair.lost + pair.gained}
    asked = (each.clauses[-1] for each in offer.sentences if _QUESTION.search(each.text))
    shared = [word for clause in asked for word in meaningful(clause) if word.stem not in own]
    return done < 0 < max(asks, ahead) or (asks > 0 and size_of(shared) >= size_of(pair.kept) / 2)


def _settles(offer: str, answer: str) -> bool:
    if not _PROPOSAL.search(offer) or _PROPOSAL.search(answer):
        return False
    return bool(_OFFERS_TO_ACT.search(offer) or (_SETTLED.search(answer) and not _SETTLED.search(offer)))


def _completes(
    reply: ComparedText, other: ComparedText, before: dict[str, list[Word]], after: dict[str, list[Word]]
) -> bool:
    done, ahead = senses_of(before["done"]), senses_of(before["ahead"])
    still_ahead = {word.stem for word in after["ahead"]}
    finished = [
        word for word in after["done"] if done.isdisjoint(word.senses) and word.stem not in still_ahead
    ]
    if any(not ahead.isdisjoint(word.senses) for word in finished):
        return True
    # "I have done it" is news, unless the other says in some way that it is done.
    claimed = {stem_of(verb.lower()) for verb in _CLAIM.findall(other.text)} & (_ACTIONS | reply.senses)
    if any(word.stem in claimed for word in finished) and not (before["done"] or _SETTLED.search(reply.text)):
        return True
    return (
        any(word.stem in _ACTIONS for word in finished)
        and not any(word.stem in _ACTIONS for word in before["done"])
        and any(_PROPOSAL.search(sentence.text) for sentence in reply.sentences or reply.own)
    )


def _progress(reply: ComparedText) -> dict[str, list[Word]]:
    stages: dict[str, list[Word]] = {"done": [], "ahead": []}
    for clause in reply.clauses:
        if any(word.sort == "negation" for word in clause):
            continue
        for place, word in enumerate(clause):
            is_verb = (word.sort == "content" and word.stem not in FRAMING) or word.stem in _ACTIONS
            if is_verb and (
                stage := _stage_of(word, [lead.text for lead in clause[max(place - 4, 0) : place]])
            ):
                stages[stage].append(word)
    return stages


def _stage_of(word: Word, leads: list[str]) -> str | None:
    last = leads[-1] if leads else ""
    if not _CONDITIONS.isdisjoint(leads):
        return None
    if word.text.endswith("ing"):
        if leads[-2:] in (["thanks", "for"], ["you", "for"]):
            return "done"
        return "ahead" if last in _UNDER_WAY else None
    is_past = word.text.endswith("ed") or word.text in _PAST_FORMS
    is_past |= (
        word.text in ("set", "reset", "put", "run")
        and last in (*_BEHIND, "be", "being")
        and _AHEAD.isdisjoint(leads[-2:])
    )
    if is_past and last in ("be", "being"):
        return "ahead"
    if last in _AHEAD or (last in ("to", "i", "me", "we", "now") and not _AHEAD.isdisjoint(leads)):
        return "ahead"
    return "done" if is_past else None
