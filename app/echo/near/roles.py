"""Finds the same words with their roles swapped: who pays whom, from where to where, how many of what."""

from collections import Counter, defaultdict
from itertools import combinations, pairwise

from app.echo.lexicon import grammar
from app.echo.near.comparison import Comparison
from app.echo.near.words import Word, stem_of

# "A and B" says what "B and A" says.
_CONJUNCTIONS = frozenset(grammar("conjunctions"))
# Facts that are listed in another order often stand around one of these.
_LINKS = _CONJUNCTIONS.union(grammar("links"))
_DIRECTIONS = frozenset(("from", "to", "by", "into", "than", "before", "after"))
_PRONOUNS = frozenset(("i", "you", "we", "he", "she", "they"))
_ARTICLES = frozenset(map(stem_of, ("a", "an", "the")))
_PAST_FORMS = frozenset(grammar("past_forms"))
_REACH = 3
_MAX_PLACES = 6  # a word that stands in more places than this anchors nothing
_MAX_CHANGED = 60


def roles_swapped(pair: Comparison) -> bool:
    old, new = pair.old.words, pair.new.words
    if pair.english:
        old, new = _without_articles(old), _without_articles(new)
    same_words = Counter(word.stem for word in old) == Counter(word.stem for word in new)
    return (
        _swapped_around_pivot(old, new, same_words)
        or (same_words and _figures_swapped(old, new))
        or _swapped_neighbours(old, new)
        or _subject_changed(pair)
        or _counts_moved(old, new)
        or _agent_changed(old, new)
    )


def _without_articles(words: list[Word]) -> list[Word]:
    return [word for word in words if word.stem not in _ARTICLES]


def _is_party(word: Word) -> bool:
    return word.sort in ("content", "figure") or word.stem in _PRONOUNS or word.text in "我你您"


def _swapped_around_pivot(old: list[Word], new: list[Word], same_words: bool) -> bool:
    """One has "X pivot Y" and the other "Y pivot X"."""
    places = defaultdict(list)
    for place, word in enumerate(new):
        places[word.stem].append(place)
    for start in range(1, len(old)):
        for twin in places[old[start].stem][:_MAX_PLACES]:
            if not twin or old[start - 1].stem == new[twin - 1].stem:
                continue
            size = 1
            while (
                start + size < len(old)
                and twin + size < len(new)
                and old[start + size].stem == new[twin + size].stem
            ):
                size += 1
            if (
                size <= 12
                and _is_pivot(old[start : start + size], same_words)
                and _follows(old[start - 1], new[twin + size : twin + size + _REACH])
                and _follows(new[twin - 1], old[start + size : start + size + _REACH])
            ):
                return True
    return False


def _figures_swapped(old: list[Word], new: list[Word]) -> bool:
    return all(
        one.stem == other.stem or one.sort == other.sort == "figure"
        for one, other in zip(old, new, strict=True)
    ) and [word.stem for word in old] != [word.stem for word in new]


def _is_pivot(words: list[Word], same_words: bool) -> bool:
    if same_words and len(words) == 1:
        return words[0].text not in _CONJUNCTIONS
    return not all(word.text in _LINKS or word.sort == "figure" or word.capital for word in words)


def _follows(party: Word, words: list[Word]) -> bool:
    for word in words:
        if word.stem == party.stem:
            return _is_party(party)
        if not _is_party(word):
            break
    return False


def _swapped_neighbours(old: list[Word], new: list[Word]) -> bool:
    """Two words that each took the other's place, however far apart."""
    before, after = _neighbours(old), _neighbours(new)
    moved = [stem for stem in before if stem in after and before[stem] != after[stem]][:_MAX_CHANGED]
    for one, other in combinations(moved, 2):
        leads = {before[one][0], before[other][0]}
        if (
            len(leads) == 2
            and leads <= _DIRECTIONS
            and (before[one][0], before[other][0]) == (after[other][0], after[one][0])
        ):
            return True
        if (
            before[one] == after[other]
            and before[other] == after[one]
            and not _LINKS.intersection(before[one][1:] + before[other][:1])
        ):
            return True
    return False


def _neighbours(words: list[Word]) -> dict[str, tuple[str, str]]:
    counts = Counter(word.stem for word in words)
    stems = ["", *(word.stem for word in words), ""]
    return {
        word.stem: (stems[place], stems[place + 2])
        for place, word in enumerate(words)
        if counts[word.stem] == 1 and _is_party(word)
    }


def _subject_changed(pair: Comparison) -> bool:
    """Both open with a party and a verb in the past, and each names the other's party as its object."""
    old, new = (_without_articles(reply.words)[:5] for reply in (pair.old, pair.new))
    if not pair.english or min(len(old), len(new)) < 3 or old[0].stem == new[0].stem:
        return False
    return all(
        _is_party(one[0])
        and (one[1].text.endswith("ed") or one[1].text in _PAST_FORMS)
        and other[0].stem in {word.stem for word in one[2:]}
        for one, other in ((old, new), (new, old))
    )


def _counts_moved(old: list[Word], new: list[Word]) -> bool:
    """The same thing is counted in both, to another number."""
    before, after = _counts(old), _counts(new)
    return any(thing in before and numbers.isdisjoint(before[thing]) for thing, numbers in after.items())


def _counts(words: list[Word]) -> dict[frozenset[str], set[str]]:
    counts = defaultdict(set)
    for number, thing in pairwise(words):
        if number.stem.isdigit() and len(number.stem) < 3 and thing.sort == "content" and not thing.capital:
            counts[thing.senses].add(number.stem)
    return counts


def _agent_changed(old: list[Word], new: list[Word]) -> bool:
    """One has "X paid Y" and the other "X was paid by Y"."""
    active, passive = (old, new) if len(old) < len(new) else (new, old)
    stems = [word.stem for word in active]
    triples = set(zip(stems, stems[1:], stems[2:], strict=False))
    return any(
        (passive[at - 3].stem, passive[at - 1].stem, passive[at + 1].stem) in triples
        for at in range(3, len(passive) - 1)
        if passive[at].text == "by" and passive[at - 2].sort == "filler"
    )
