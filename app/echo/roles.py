"""Finds the same words with their roles swapped: who pays whom, from where to where, how many of what."""

from collections import Counter, defaultdict
from itertools import combinations

from app.echo.comparison import Comparison, without_articles
from app.echo.words import Sort, Word

# "A and B" says what "B and A" says.
_SYMMETRIC = frozenset(
    "and or is are was at in on with of which that it has have for a the y e et ou und oder и или 和 与 或 と や".split()
)
_DIRECTIONS = frozenset(("from", "to", "by", "into", "than", "before", "after"))
_PRONOUNS = frozenset(("i", "you", "we", "he", "she", "they"))
_REACH = 3
_MAX_PLACES = 6  # a word that stands in more places than this anchors nothing
_MAX_CHANGED = 60


def roles_swapped(pair: Comparison) -> bool:
    old, new = without_articles(pair.old.words), without_articles(pair.new.words)
    return (
        _swapped_around_pivot(old, new)
        or _swapped_neighbours(old, new)
        or _counts_moved(old, new)
        or _agent_changed(old, new)
    )


def _is_party(word: Word) -> bool:
    return word.sort in (Sort.CONTENT, Sort.FIGURE) or word.stem in _PRONOUNS or word.text in "我你您"


def _swapped_around_pivot(old: list[Word], new: list[Word]) -> bool:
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
                and _is_pivot(old[start : start + size])
                and _follows(old[start - 1], new[twin + size : twin + size + _REACH])
                and _follows(new[twin - 1], old[start + size : start + size + _REACH])
            ):
                return True
    return False


def _is_pivot(words: list[Word]) -> bool:
    return not all(word.text in _SYMMETRIC or word.sort is Sort.FIGURE or word.capital for word in words)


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
            and not _SYMMETRIC.intersection(before[one][1:] + before[other][:1])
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


def _counts_moved(old: list[Word], new: list[Word]) -> bool:
    """The same thing is counted in both, to another number."""
    before, after = _counts(old), _counts(new)
    return any(thing in before and numbers.isdisjoint(before[thing]) for thing, numbers in after.items())


def _counts(words: list[Word]) -> dict[frozenset[str], set[str]]:
    counts = defaultdict(set)
    for number, thing in zip(words, words[1:], strict=False):
        if (
            number.stem.isdigit()
            and len(number.stem) < 3
            and thing.sort is Sort.CONTENT
            and not thing.capital
        ):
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
        if passive[at].text == "by" and passive[at - 2].sort is Sort.FILLER
    )
