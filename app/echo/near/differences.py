"""Differences that settle it: with any of these, a reply is no repeat, however alike the two look."""

import re
from collections import defaultdict
from collections.abc import Callable

from app.echo.code import code_changed, operators_in
from app.echo.near.comparison import Comparison, Edit
from app.echo.near.progress import progress_differs
from app.echo.near.roles import roles_swapped
from app.echo.near.statement import ComparedText, meaningful
from app.echo.near.words import CONTRASTS, FRAMING, Word, senses_of

_MAX_CLAUSES = 20

_CALENDAR_SCALES = (0, 1)
_ASKS_FOR = re.compile(
    r"(?:^|(?<=[.!?,] )|(?<=And ))(?:who|when|where|why|how (?:long|much|many|often))\b(?=[^.!,]{0,100}\?)",
    re.I,
)
_BRIEF_WORDS = 10
_CLAIM_WORDS = 5
_TEMPLATE_SHARE = 0.6
# Small words that change the meaning when one replaces another.
_SMALL_CONTRASTS = [
    [frozenset(value.split("/")) for value in scale.split()]
    for scale in (
        "on off",
        "up down",
        "in/into out",
        "to/into from",
        "over under",
        "and or",
        "all/every/each/both some one",
        "he/him/his she/her i/me/my/we/us/our you/your they/them/their",
        "must/should may/might/can",
        "was/were/did is/are/will",
        "who when where why",
        "good/great/fine sorry",
    )
]


def negation_differs(pair: Comparison) -> bool:
    # Unless it stands against a "Yes", an opening "No," only leads in to what follows it.
    answered = not pair.english or any(word.text == "yes" for word in pair.old.words + pair.new.words)
    old, new = _polarities(pair.old, answered), _polarities(pair.new, answered)
    if any(denied for _, denied in old) != any(denied for _, denied in new):
        return True
    return _contradicts(old, new) or _contradicts(new, old)


def _polarities(reply: ComparedText, with_answer: bool) -> list[tuple[list[Word], bool]]:
    """Each clause's meaningful words, and whether it denies them."""
    return [
        (meaningful(clause), any(word.sort == "negation" for word in clause))
        for clause in reply.clauses
        if len(reply.clauses) == 1 or (clause[0].text != "if" and (with_answer or not _is_bare_no(clause)))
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


def difference(pair: Comparison) -> str | None:
    """The name of the first such difference, if there is one."""
    return next((name for name, differs in _CHECKS.items() if differs(pair)), None)


def _new_figure(pair: Comparison) -> bool:
    old, new = pair.old.figures, pair.new.figures
    return bool(old - new and new - old) or any(word.sort == "figure" for word in pair.gained)


def _other_value(pair: Comparison) -> bool:
    """Another day, unit, colour or direction, or an opposite."""
    old, new = _values(pair.old), _values(pair.new)
    return any(
        values - old[scale] and (old[scale] - values or scale in _CALENDAR_SCALES)
        for scale, values in new.items()
    )


def _values(reply: ComparedText) -> defaultdict[int, set[int]]:
    values = defaultdict(set)
    for place, word in enumerate(reply.words):
        if word.stem in CONTRASTS and (word.sort != "filler" or _is_by_figure(reply.words, place)):
            for scale, value in CONTRASTS[word.stem]:
                values[scale].add(value)
    return values


def _is_by_figure(words: list[Word], place: int) -> bool:
    """Tells "May 3" and "3 am" from "may I" and "I am"."""
    around = words[max(place - 1, 0) : place + 2]
    return any(word.sort == "figure" for word in around) and all(word.text != "i" for word in around)


def _other_name(pair: Comparison) -> bool:
    """A name for another, known by its capital, or by being no ordinary word where the other stood."""
    names = [word for word in pair.gained if word.capital]
    if any(not word.familiar for word in names):
        return True
    if any(word.stem in pair.news for word in names) and any(word.capital for word in pair.lost):
        return True
    old, new = _strangers(pair.old, pair.lost), _strangers(pair.new, pair.gained)
    is_brief = len(pair.new.content) <= _BRIEF_WORDS
    return pair.english and bool(old and new) and (is_brief or not old.isdisjoint(new))


def _strangers(reply: ComparedText, own: list[Word]) -> set[tuple[int, str]]:
    """The words on either side of each unfamiliar word that only this reply has."""
    stems = {word.stem for word in own if not word.familiar}
    around = ["", *(word.stem for word in reply.words), ""]
    places = (place for place, word in enumerate(reply.words) if word.stem in stems)
    return {(step, around[place + step]) for place in places for step in (0, 2)}


def _other_code(pair: Comparison) -> bool:
    old, new = pair.earlier, pair.later
    if code_changed(old.text, new.text):
        return True
    before, after = operators_in(old.plain), operators_in(new.plain)
    return bool(before and after and before != after) or (
        pair.aligned_share > 0.8
        and _signs(pair.old) != _signs(pair.new)
        and bool(before or after or not pair.edits)
    )


def _signs(reply: ComparedText) -> list[str]:
    return [
        sign for sentence in reply.sentences for sign in sentence.text.rstrip("!") if sign in "-+*/%<>=!&|()"
    ]


def _refilled_template(pair: Comparison) -> bool:
    """The wording is as it was, but for a place or two that now say something else."""
    if pair.aligned_share < _TEMPLATE_SHARE:
        return False
    if not pair.edits:
        return ("?" in pair.old.text) != ("?" in pair.new.text)
    telling = [edit for edit in pair.edits if _says_something_else(edit, pair)]
    reworded = sum(edit.inside or bool(meaningful(edit.new)) for edit in pair.edits) - len(telling)
    return bool(telling) and reworded <= 1


def _says_something_else(edit: Edit, pair: Comparison) -> bool:
    news = [word for word in edit.new if word.stem in pair.news]
    replaces = any(word in pair.lost for word in edit.old) and len(edit.old) <= 3
    if news and (
        replaces or len(pair.edits) == 1 or (not pair.lost and pair.aligned_share > 0.75 and len(news) > 1)
    ):
        return True
    if len(edit.old) == len(edit.new) == 1:
        old, new = edit.old[0], edit.new[0]
        if old.sort == new.sort == "filler":
            return _are_opposed(old.text, new.text)
        if edit.inside and old in pair.lost and new in pair.gained and pair.aligned_share >= 0.75:
            return True
        return old.senses.isdisjoint(new.senses) and (
            len(pair.edits) == 1 or old.sort == new.sort == "figure"
        )
    if len(pair.edits) > 1 or not edit.inside:
        return False
    dropped = any(word in pair.lost and word.stem not in FRAMING for word in edit.old)
    return dropped or any(word.sort in ("negation", "symbol") for word in edit.old + edit.new)


def _are_opposed(old: str, new: str) -> bool:
    return any(
        any(old in value and new not in value for value in scale) and any(new in value for value in scale)
        for scale in _SMALL_CONTRASTS
    )


def _other_claim(pair: Comparison) -> bool:
    """A brief reply about the same name, day or figure, whose one other word is all that it has to say."""
    if not (
        pair.english and len(pair.gained) == len(pair.lost) == 1 and len(pair.new.content) <= _CLAIM_WORDS
    ):
        return False
    return bool(pair.news) and any(map(_is_particular, pair.kept))


def _is_particular(word: Word) -> bool:
    is_date = any(scale in _CALENDAR_SCALES for scale, _ in CONTRASTS.get(word.stem, ()))
    return is_date or word.sort == "figure" or word.capital


def _new_sentence(pair: Comparison) -> bool:
    """A sentence that is about something the earlier reply never touched."""
    for sentence in pair.new.sentences if len(pair.new.sentences) > 1 else ():
        content = meaningful(sentence.words)
        new = sum(word.stem in pair.news for word in content)
        if new >= (3 if pair.lost else 2) and new >= 0.7 * len(content):
            return True
    return False


def _other_extent(pair: Comparison) -> bool:
    """It says a good deal more than the earlier reply, or only a small part of it."""
    if len(pair.news) - len(pair.lost) >= 4:
        return True
    dropped = len({word.stem for word in pair.lost} - FRAMING)
    return dropped - len(pair.gained) >= 4 and dropped > 0.5 * len(pair.earlier.content)


def _other_question(pair: Comparison) -> bool:
    """Both ask, and one wants to know when where the other wants to know where."""
    old, new = ({found.lower() for found in _ASKS_FOR.findall(reply.text)} for reply in (pair.old, pair.new))
    if not (old or new) or not old.isdisjoint(new) or "?" not in pair.old.text or "?" not in pair.new.text:
        return False
    # "What time" may stand for "when", and then has a word of its own to show for it.
    return bool(old and new) or not (pair.lost if new else pair.gained)


def _reordered_list(pair: Comparison) -> bool:
    old, new = ([sentence.key for sentence in reply.shared] for reply in (pair.old, pair.new))
    return old != new and pair.later.plain.count("\n") >= 2 and len(new) >= 2


_CHECKS: dict[str, Callable[[Comparison], bool]] = {
    "figure": _new_figure,
    "name": _other_name,
    "value": _other_value,
    "negation": negation_differs,
    "sentence": _new_sentence,
    "extent": _other_extent,
    "question": _other_question,
    "template": _refilled_template,
    "progress": progress_differs,
    "roles": roles_swapped,
    "code": _other_code,
    "order": _reordered_list,
    "claim": _other_claim,
}
