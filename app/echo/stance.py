"""Whether two replies stand the same way to what they say: affirmed or denied, proposed or done."""

import re

from app.echo.comparison import Comparison, Side, meaningful
from app.echo.words import FRAMING, Sort, Word, senses_of, stem_of

# A question, something still ahead, and something done.
_FOREIGN_MARKS = (
    re.compile(r"[?吗嗎]"),
    re.compile(
        r"\b(?:voy|vamos|vou|vais|allons|werden?|wird|puedo|posso|peux|kann|soll|буд[уе]\w*|могу|\w{2,}r[éáà]|\w+rai?)\b"
        r"|[将將会會]|正在",
        re.I,
    ),
    re.compile(
        r"\b(?:he|ha|han|hemos|sido|foi|été|ai|avons|wurden?|habe|haben|ho|stat[oa]|был\w?)\b|[已了]|ました",
        re.I,
    ),
)
_MAX_CLAUSES = 20
_CONDITIONS = frozenset(("if", "before", "unless", "once", "when", "after", "until", "whether"))
_AHEAD = frozenset(
    ("will", "shall", "should", "can", "could", "would", "going", "let", "want", "like", "about", "ready")
)
_BEHIND = frozenset(
    ("have", "has", "had", "been", "was", "were", "is", "are", "i", "we", "successfully", "now")
)
_PAST_FORMS = frozenset(
    [
        "sent",
        "paid",
        "bought",
        "sold",
        "made",
        "done",
        "taken",
        "given",
        "written",
        "built",
        "took",
        "wrote",
        "ran",
    ]
)
_ACTIONS = frozenset(
    map(
        stem_of,
        [
            "book",
            "reserve",
            "cancel",
            "change",
            "update",
            "modify",
            "send",
            "ship",
            "transfer",
            "delete",
            "remove",
            "add",
            "create",
            "pay",
            "charge",
            "refund",
            "schedule",
            "reschedule",
            "move",
            "confirm",
            "process",
            "complete",
            "submit",
            "order",
            "place",
            "purchase",
            "buy",
            "bought",
            "upgrade",
            "issue",
            "apply",
            "save",
            "deploy",
            "merge",
            "install",
            "fix",
            "reset",
            "set",
            "made",
            "done",
            "close",
            "start",
            "restart",
            "enable",
            "disable",
            "approve",
            "switch",
        ],
    )
)
_PROPOSAL = re.compile(
    r"\?|\b(?:confirm|(?:i|we)(?:'ll| will| can| could|'m going| am going|'m about)|let me)\b", re.I
)
_OFFERS_TO_ACT = re.compile(r"\b(?:(?:shall|should) (?:I|we)|(?:want|like) (?:me|us) to)\b", re.I)
_SETTLED = re.compile(
    r"\b(?:all set|^you have an? (?:table|seat|room|booking|reservation|appointment)|(?:is|are|'s|'re) (?:now|set|done|yours|complete)|successful(?:ly)?)\b",
    re.I,
)


def negation_differs(pair: Comparison) -> bool:
    # Unless it stands against a "Yes", an opening "No," only leads in to what follows it.
    answered = not pair.english or any(word.text == "yes" for word in pair.old.words + pair.new.words)
    old, new = _polarities(pair.old, answered), _polarities(pair.new, answered)
    if any(denied for _, denied in old) != any(denied for _, denied in new):
        return True
    return _contradicts(old, new) or _contradicts(new, old)


def _polarities(side: Side, with_answer: bool) -> list[tuple[list[Word], bool]]:
    """Each clause's meaningful words, and whether it denies them."""
    return [
        (meaningful(clause), any(word.sort is Sort.NEGATION for word in clause))
        for clause in side.clauses
        if len(side.clauses) == 1 or (clause[0].text != "if" and (with_answer or not _is_bare_no(clause)))
    ]


def _is_bare_no(clause: list[Word]) -> bool:
    return len(clause) == 1 and clause[0].sort is Sort.NEGATION


def _contradicts(one: list[tuple[list[Word], bool]], other: list[tuple[list[Word], bool]]) -> bool:
    """Whether something that one denies is affirmed, and nowhere denied, by the other."""
    for words in [words for words, denied in one if denied and words][:_MAX_CLAUSES]:
        affirmed = max((_share(words, theirs) for theirs, denied in other if not denied), default=0)
        also_denied = (
            max(_share(words, theirs), _share(theirs, words)) for theirs, denied in other if denied
        )
        if affirmed >= 0.75 and affirmed > max(also_denied, default=0):
            return True
    return False


def _share(words: list[Word], others: list[Word]) -> float:
    senses = senses_of(others)
    return sum(not senses.isdisjoint(word.senses) for word in words) / (len(words) or 1)


def progress_differs(pair: Comparison) -> bool:
    """Whether one proposes, promises or is busy with what the other reports as done."""
    if not pair.english:
        return any(
            bool(mark.search(pair.old.text)) != bool(mark.search(pair.new.text)) for mark in _FOREIGN_MARKS
        )
    if _settles(pair.old.text, pair.new.text) or _settles(pair.new.text, pair.old.text):
        return True
    old, new = _progress(pair.old), _progress(pair.new)
    return _completes(pair.old, old, new) or _completes(pair.new, new, old)


def _settles(offer: str, answer: str) -> bool:
    if not _PROPOSAL.search(offer) or _PROPOSAL.search(answer):
        return False
    return bool(_OFFERS_TO_ACT.search(offer) or (_SETTLED.search(answer) and not _SETTLED.search(offer)))


def _completes(side: Side, before: dict[str, list[Word]], after: dict[str, list[Word]]) -> bool:
    done, ahead = senses_of(before["done"]), senses_of(before["ahead"])
    still_ahead = {word.stem for word in after["ahead"]}
    finished = [
        word for word in after["done"] if done.isdisjoint(word.senses) and word.stem not in still_ahead
    ]
    if any(not ahead.isdisjoint(word.senses) for word in finished):
        return True
    return (
        any(word.stem in _ACTIONS for word in finished)
        and not any(word.stem in _ACTIONS for word in before["done"])
        and any(_PROPOSAL.search(sentence.text) for sentence in side.sentences or side.own)
    )


def _progress(side: Side) -> dict[str, list[Word]]:
    stages: dict[str, list[Word]] = {"done": [], "ahead": []}
    for clause in side.clauses:
        if any(word.sort is Sort.NEGATION for word in clause):
            continue
        for place, word in enumerate(clause):
            is_verb = (word.sort is Sort.CONTENT and word.stem not in FRAMING) or word.stem in _ACTIONS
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
        return "ahead" if last in ("am", "is", "are", "now", "currently", "still") else None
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
    return "done" if is_past and (word.stem in _ACTIONS or not _BEHIND.isdisjoint(leads[-2:])) else None
