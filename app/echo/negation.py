"""Whether one reply denies what the other affirms."""

from app.echo.comparison import Comparison
from app.echo.side import Side, meaningful
from app.echo.words import Word, senses_of

_MAX_CLAUSES = 20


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
        (meaningful(clause), any(word.sort == "negation" for word in clause))
        for clause in side.clauses
        if len(side.clauses) == 1 or (clause[0].text != "if" and (with_answer or not _is_bare_no(clause)))
    ]


def _is_bare_no(clause: list[Word]) -> bool:
    return len(clause) == 1 and clause[0].sort == "negation"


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
