"""What is known about single words, from the lists in `lexicon/`. One reading serves every language."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

import regex
from Stemmer import Stemmer

from app.echo.lexicon import grammar, lines, listed
from app.messages.text import clean
from app.text_caches import holds_text

Sort = Literal["filler", "negation", "symbol", "content", "figure"]
"""A figure is a number, id, address or file name: the same only if spelled the same."""


@dataclass(frozen=True, slots=True)
class Word:
    """In a script without spaces, each character is one."""

    text: str
    stem: str
    sort: Sort
    senses: frozenset[str]  # two words mean the same if they share one
    capital: bool
    size: float  # in Latin letters. Longer words are rarer, and say more.


class Phrase(NamedTuple):
    said: list[str]
    read: list[str]


_IRREGULAR = dict(pair.split("=") for pair in grammar("irregular"))
_STEMMER = Stemmer("english", 0)  # no cache of its own: threads share it, and `read` remembers


def stem_of(text: str) -> str:
    """The English stem, so that "booked", "books" and "booking" meet."""
    stem: str = _STEMMER.stemWord(clean(_IRREGULAR.get(text, text)))
    return stem


def _phrases() -> dict[str, list[Phrase]]:
    """By their first word, longest first."""
    rules = (line.split("=") for line in lines("phrases"))
    phrases = [Phrase(said.split(), read.split()) for all_said, read in rules for said in all_said.split(",")]
    by_opening = defaultdict(list)
    for phrase in sorted(phrases, key=lambda each: -len(each.said)):
        by_opening[phrase.said[0]].append(phrase)
    return dict(by_opening)


def _synonyms() -> dict[str, list[str]]:
    groups = defaultdict(list)
    for number, line in enumerate(lines("synonyms")):
        for word in line.split():
            groups[stem_of(word)].append(f"group {number}")
    return dict(groups)


def _contrasts() -> dict[str, set[tuple[int, int]]]:
    values = defaultdict(set)
    for scale, line in enumerate(lines("contrasts")):
        for value, names in enumerate(line.split()):
            for name in names.split("/"):
                values[stem_of(name)].add((scale, value))
    return dict(values)


FILLER = listed("filler")
FOREIGN_FILLER = listed("foreign_filler") - FILLER
COURTESY = frozenset(map(stem_of, listed("courtesy")))
FRAMING = frozenset(map(stem_of, listed("framing")))
BLAND = COURTESY | FRAMING
PHRASES = _phrases()
CONTRASTS = _contrasts()
"""For a stem, its (scale, value) pairs. Scales 0 and 1 are the months and the days."""
_SYNONYMS = _synonyms()
LISTED = BLAND.union(_SYNONYMS, CONTRASTS)
_NEGATIONS = frozenset(grammar("negations"))
_NUMBERS = dict(pair.split("=") for pair in grammar("numbers"))
_NUMBERS |= {word: str(place % 8 + 2) for place, word in enumerate(grammar("two_to_nine"))}
_SAME_FIGURE = re.compile(r"(?<=\d),(?=\d{3}(?!\d))|(?<=\d)[.:]00$|(?<=\d)\.0$|^0(?=\d(?::|$))")
_LETTER_SIZES = (
    (regex.compile(r"\p{Han}"), 3.0),
    (regex.compile(r"[\p{Hangul}\p{Katakana}ー]"), 2.0),
    (regex.compile(r"[\p{Arabic}\p{Hebrew}]"), 1.4),
)
_LONGEST_WORD = 40


def senses_of(words: Iterable[Word]) -> frozenset[str]:
    return frozenset().union(*[word.senses for word in words])


def meaningful(words: Iterable[Word]) -> list[Word]:
    """The distinct words that carry meaning."""
    return list({word.stem: word for word in words if word.sort in ("content", "figure")}.values())


def size_of(words: Iterable[Word]) -> float:
    return sum(word.size for word in words)


def read(token: str) -> Word:
    return _read(token) if len(token) <= _LONGEST_WORD else _read.__wrapped__(token)


@holds_text
@lru_cache(30_000)
def _read(token: str) -> Word:
    text = token.casefold()
    sort = _sort_of(text)
    stem = _SAME_FIGURE.sub("", _NUMBERS.get(text, text)) if sort == "figure" else stem_of(text)
    letter = next((size for script, size in _LETTER_SIZES if script.match(text)), 1.0)
    senses = frozenset([stem, *_SYNONYMS.get(stem, ())])
    return Word(text, stem, sort, senses, token[0].isupper(), letter * len(text))


def _sort_of(text: str) -> Sort:
    if text in _NEGATIONS:
        return "negation"
    if text in FILLER or text in FOREIGN_FILLER:
        return "filler"
    if len(text) == 1 and not regex.match(r"\w", text):
        return "symbol"
    if text in _NUMBERS or any(sign.isnumeric() or sign in "@/._" for sign in text):
        return "figure"
    return "content"
