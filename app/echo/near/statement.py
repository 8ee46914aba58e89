"""A reply as sentences, clauses and words."""

import re
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace
from string import ascii_lowercase

import regex
from rapidfuzz import process
from rapidfuzz.distance import OSA

from app.echo.lazy import lazy
from app.echo.near.words import (
    COURTESY,
    FILLER,
    FOREIGN_FILLER,
    FOREIGN_NEGATIONS,
    PHRASES,
    WORDS,
    Word,
    senses_of,
)
from app.echo.normalize import UNSPACED_SCRIPTS

SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b[DMS][rst]\.)(?<![ap]\.m\.)\s+|(?<=[。！？])|\n")

_TOKEN = (
    r"https?://[^\s)>\]]*[\w/]|(?<![\w.+-])[\w.+-]{{1,64}}@\w[\w.-]*\w"  # addresses
    r"|(?<![\w)%-])-?\d+(?:[.,:]\d+)*"
    r"(?:(?:-\d+){{2,}}|(?=(?i:st|nd|rd|th|[ap]m|[kmgt]b|[kcm]?m|[km]?g|h|s|min)\b)|\b)"
    r"|{letters}(?:(?:_+|'|\.(?=[a-z]{{2}})){letters})*|[^\s.!'\"`_\\]"
)
_ASCII_TOKEN = re.compile(_TOKEN.format(letters="[A-Za-z0-9]+"))
_ANY_TOKEN = regex.compile(
    _TOKEN.format(letters=rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED_SCRIPTS}]]+"), regex.V1
)
_DENIED = re.compile(
    r"un(?!der|i[tfv]|lock|plug|install|subscr|block|load|pack|do)[a-z]{2,20}(?:ed|able|aid)"
)
_POLITE = re.compile(
    r"\?|\b(?:else|further|questions|help|assist|have an? |enjoy|thank|sorry|apolog|welcome"
    r"|(?:good)?bye|feel|know|hope|understand|pleasure|care|safe trav|hesitate|glad|great|moment)",
    re.I,
)
_APOLOGIES = ("sorry", "apolog", "thank", "appreciat")
_ORDINAL_ENDINGS = frozenset(("st", "nd", "rd", "th"))
_CONTRACTED = {"m": "am", "re": "are", "ve": "have", "ll": "will", "d": "would", "s": "is"}
_PHRASE_OPENINGS = frozenset(phrase[:length] for phrase in PHRASES for length in range(1, len(phrase) + 1))
_CLAUSE_BREAKS = frozenset(",;:()") | {"but", "and", "however", "because", "so", "although", "while", "since"}
_PUNCTUATION = frozenset(",;:()-?#")
_FOREIGN_WORDS = (
    (FOREIGN_FILLER | FOREIGN_NEGATIONS)
    - FILLER
    - {"no", "non", "ve", "la", "los", "las", "el", "fi", *ascii_lowercase}
)


class Sentence:
    def __init__(self, text: str, english: bool) -> None:
        self.text = text
        self.english = english

    @lazy
    def key(self) -> str:
        """Equal for sentences that differ only in case, spacing or how they end."""
        return " ".join(token for token in self._tokens if token != ",").casefold()

    @lazy
    def clauses(self) -> list[list[Word]]:
        clauses: list[list[Word]] = [[]]
        tokens = _as_read(self._tokens) if self.english else _without_elision(self._tokens)
        words = WORDS[self.english]
        for place, token in enumerate(tokens):
            word = words[token]
            if place == 0:
                word = words[word.text]  # its capital says nothing
            elif token == "A":  # as in "plan A"
                word = replace(word, sort="content", stem="A", senses=frozenset("A"))
            if word.text in _CLAUSE_BREAKS:
                clauses.append([])
            if word.text not in _PUNCTUATION:
                clauses[-1].append(word)
        clauses = [clause for clause in clauses if clause]
        return [clause for clause in clauses if not _is_apology(clause)] or clauses

    @lazy
    def words(self) -> list[Word]:
        return [word for clause in self.clauses for word in clause]

    @lazy
    def is_pleasantry(self) -> bool:
        if all(word.sort == "filler" for word in self.words):
            return True
        return _is_bland(self.words) and bool(_POLITE.search(self.text))

    @lazy
    def _tokens(self) -> list[str]:
        return (_ASCII_TOKEN if self.text.isascii() else _ANY_TOKEN).findall(self.text)


def sentences_in(plain_text: str, english: bool) -> list[Sentence]:
    return [Sentence(text, english) for text in SENTENCE_END.split(plain_text) if text.strip()]


def is_english(vocabulary: set[str]) -> bool:
    english, foreign = len(vocabulary & FILLER), len(vocabulary & _FOREIGN_WORDS)
    if english > foreign + 3:
        return True
    words = [token for token in vocabulary if token[0].isalpha()]
    if foreign > english or sum(not token.isascii() for token in words) > english:
        return False
    familiar = sum(WORDS[True][token].familiar for token in words)
    return familiar >= 0.25 * len(words) and (not foreign or familiar > len(words) / 2)


def _is_bland(words: list[Word]) -> bool:
    return all(word.sort == "filler" or word.stem in COURTESY for word in words)


def _is_apology(clause: list[Word]) -> bool:
    """In "Sorry for the confusion, but ...", it is all one what the writer is sorry or thankful for."""
    return _is_bland(clause) and any(word.text.startswith(_APOLOGIES) for word in clause)


def _as_read(tokens: list[str]) -> Iterator[str]:
    """English tokens with set phrases and contractions spelled out in one way."""
    tokens = [token for token in tokens if token != "-"]
    folded = [token.casefold() for token in tokens]
    at = 0
    while at < len(tokens):
        phrase = _longest_phrase(folded, at) if (folded[at],) in _PHRASE_OPENINGS else None
        if phrase:
            yield from PHRASES[phrase]
        elif "'" in folded[at]:
            yield from _uncontracted(tokens[at])
        elif folded[at][0] == "u" and _DENIED.fullmatch(folded[at]):
            yield from ("not", folded[at][2:])
        elif not (at and folded[at] in _ORDINAL_ENDINGS and folded[at - 1].isdigit()):
            yield tokens[at]
        at += len(phrase) if phrase else 1


def _longest_phrase(folded: list[str], at: int) -> tuple[str, ...] | None:
    longest = None
    for end in range(at + 1, len(folded) + 1):
        opening = tuple(folded[at:end])
        if opening not in _PHRASE_OPENINGS:
            break
        if opening in PHRASES:
            longest = opening
    return longest


def _uncontracted(token: str) -> list[str]:
    head, _, tail = token.rpartition("'")
    if tail.lower() == "t":
        return [head[:-1] or head, "not"]
    return [head, _CONTRACTED[tail.lower()]] if tail.lower() in _CONTRACTED else [token]


def _without_elision(tokens: list[str]) -> Iterator[str]:
    return (part for token in tokens for part in token.split("'") if part)


class ComparedText:
    """The sentences of one reply that are neither pleasantries nor found word for word in the other."""

    def __init__(
        self, sentences: Sequence[Sentence], english: bool, shared_keys: Container[str] = ()
    ) -> None:
        self._english = english
        self.shared = [sentence for sentence in sentences if sentence.key in shared_keys]
        self.own = [sentence for sentence in sentences if sentence.key not in shared_keys]
        self.own_chars = sum(len(sentence.text) for sentence in self.own)
        self.sentences = [sentence for sentence in self.own if not sentence.is_pleasantry]
        self.words = [word for sentence in self.sentences for word in sentence.words]
        self.content = meaningful(self.words)
        self.senses = senses_of(self.words)

    @lazy
    def figures(self) -> set[str]:
        return {word.stem for word in self.content if word.sort == "figure"}

    @lazy
    def clauses(self) -> list[list[Word]]:
        return [clause for sentence in self.sentences for clause in sentence.clauses]

    @lazy
    def text(self) -> str:
        return " ".join(sentence.text for sentence in self.sentences)

    def has(self, word: Word) -> bool:
        """Whether it has this word, a synonym, or the same with a slip of the pen."""
        if not self.senses.isdisjoint(word.senses):
            return True
        if word.sort == "figure":
            return word.stem == "1" and "one" in self._spellings
        if word.text in self._joined:
            return True
        if len(word.text) < 7 or not self._english:
            return False
        return process.extractOne(word.text, self._spellings, scorer=OSA.distance, score_cutoff=1) is not None

    @lazy
    def _spellings(self) -> list[str]:
        return list({word.text for word in self.words})

    @lazy
    def _joined(self) -> set[str]:
        return {first.text + second.text for first, second in zip(self.words, self.words[1:], strict=False)}


def meaningful(words: Iterable[Word]) -> list[Word]:
    """The distinct words that carry meaning."""
    return list({word.stem: word for word in words if word.sort in ("content", "figure")}.values())
