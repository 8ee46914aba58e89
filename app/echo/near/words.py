"""What is known about single words, from the lists in `lexicon/`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from Stemmer import Stemmer

from app.echo.lexicon import grammar, lines, listed
from app.messages.text import clean

Sort = Literal["filler", "negation", "symbol", "content", "figure"]
"""A figure is a number, id, address or file name: the same only if spelled the same."""


@dataclass(frozen=True, slots=True)
class Word:
    text: str
    stem: str
    sort: Sort
    senses: frozenset[str]  # two words mean the same if they share one
    familiar: bool
    capital: bool


_IRREGULAR = dict(pair.split("=") for pair in grammar("irregular"))
_STEMMER = Stemmer("english", 0)  # no cache of its own: threads share it, and `WORDS` remembers
_AFFIX = re.compile(r"^(?:re|un|pre)(?=....)|(?<=....)(?:er|est)$")
_ORDINARY_ENDING = re.compile(
    r"...(?:ing|ed|ly|tions?|sions?|ments?|ness|ity|able|ible|ive|ous|ful|ize|ical)$"
)


def stem_of(text: str) -> str:
    """The English stem, so that "booked", "books" and "booking" meet."""
    stem: str = _STEMMER.stemWord(clean(_IRREGULAR.get(text, text)))
    return stem


def _phrases() -> dict[tuple[str, ...], list[str]]:
    rules = (line.split("=") for line in lines("phrases"))
    return {tuple(phrase.split()): read.split() for phrases, read in rules for phrase in phrases.split(",")}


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
FOREIGN_FILLER = listed("foreign_filler")
FOREIGN_NEGATIONS = listed("foreign_negations")
COURTESY = frozenset(map(stem_of, listed("courtesy")))
FRAMING = frozenset(map(stem_of, listed("framing")))
BLAND = COURTESY | FRAMING
PHRASES = _phrases()
CONTRASTS = _contrasts()
"""For a stem, its (scale, value) pairs. Scales 0 and 1 are the months and the days."""
_SYNONYMS = _synonyms()
_FAMILIAR = {*_SYNONYMS, *CONTRASTS, *COURTESY, *FRAMING, *map(stem_of, listed("ordinary") | FILLER)}
_FAMILIAR |= {stem_of(word) for read in PHRASES.values() for word in read}
_NEGATIONS = frozenset(grammar("negations"))
_NUMBERS = dict(pair.split("=") for pair in grammar("numbers"))
_SAME_FIGURE = re.compile(r"(?<=\d),(?=\d{3}(?!\d))|(?<=\d)[.:]00$|(?<=\d)\.0$|^0(?=\d(?::|$))")
_LONGEST_WORD = 40
_REMEMBERED_WORDS = 30_000


def senses_of(words: Iterable[Word]) -> frozenset[str]:
    return frozenset().union(*[word.senses for word in words])


class _Dictionary(dict[str, Word]):
    def __init__(self, english: bool) -> None:
        self._english = english

    def __missing__(self, token: str) -> Word:
        word = _read(token, self._english)
        if len(token) <= _LONGEST_WORD:
            if len(self) >= _REMEMBERED_WORDS:
                self.clear()
            self[token] = word
        return word


WORDS: Mapping[bool, Mapping[str, Word]] = {english: _Dictionary(english) for english in (True, False)}
"""`WORDS[english][token]` reads any token."""


def _read(token: str, english: bool) -> Word:
    text = token.casefold()
    sort, stem = _sort_of(text, english), text
    if sort == "figure":
        stem = _SAME_FIGURE.sub("", _NUMBERS.get(text, text))
    elif english:
        stem = stem_of(text)
    senses = frozenset([stem, *(_SYNONYMS.get(stem, ()) if english else ())])
    familiar = english and (stem in _FAMILIAR or _is_derived(text))
    return Word(text, stem, sort, senses, familiar, token[0].isupper())


def _is_derived(text: str) -> bool:
    return bool(_ORDINARY_ENDING.search(text)) or stem_of(_AFFIX.sub("", text)) in _FAMILIAR


def _sort_of(text: str, english: bool) -> Sort:
    if text in (_NEGATIONS if english else FOREIGN_NEGATIONS):
        return "negation"
    if text in (FILLER if english else FOREIGN_FILLER):
        return "filler"
    if len(text) == 1 and not text.isalnum():
        return "symbol"
    if (english and text in _NUMBERS) or any(sign.isnumeric() or sign in "@/._" for sign in text):
        return "figure"
    return "content"
