"""A reply as sentences, clauses and words."""

import re
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace

import regex

from app.echo.lazy import lazy
from app.echo.near.words import COURTESY, FILLER, PHRASES, Word, meaningful, read, senses_of
from app.echo.normalize import UNSPACED_SCRIPTS

SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b[DMS][rst]\.)(?<![ap]\.m\.)\s+|(?<=[。！？])|\n")

_TOKEN = (
    r"https?://[^\s)>\]]*[\w/]|(?<![\w.+-])[\w.+-]{{1,64}}@\w[\w.-]*\w"  # addresses
    r"|(?<!{letter}|[_)%-])-?\d+(?:[.,:]\d+)*"
    r"(?:(?:-\d+){{2,}}|(?=(?i:st|nd|rd|th|[ap]m|[kmgt]b|[kcm]?m|[km]?g|h|s|min)\b)|(?!{letter}|_))"
    r"|{letter}+(?:(?:_+|'|\.(?=[a-z]{{2}})){letter}+)*|[^\s.!'\"`_\\]"
)
_ASCII_TOKEN = re.compile(_TOKEN.format(letter="[A-Za-z0-9]"))
_ANY_TOKEN = regex.compile(
    _TOKEN.format(letter=rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED_SCRIPTS}\p{{Hangul}}]]"), regex.V1
)
_UNSPACED = regex.compile(rf"[{UNSPACED_SCRIPTS}\p{{Hangul}}]")
_DENSE, _ABJAD = r"\p{Han}\p{Hangul}\p{Hiragana}\p{Katakana}ー", r"\p{Arabic}\p{Hebrew}"
_SCRIPT_RUN = regex.compile(f"(?<dense>[{_DENSE}]+)|(?<abjad>[{_ABJAD}]+)|[^{_DENSE}{_ABJAD}]+")
_GRAM_LENGTHS = {"dense": 2, "abjad": 3, "": 4}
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
_CONTRACTED = {"m": "am", "re": "are", "ve": "have", "ll": "will", "d": "would", "s": "its"}
_CLAUSE_BREAKS = frozenset(",;()") | {"but", "and", "however", "because", "so", "although", "while", "since"}
_PUNCTUATION = frozenset(",;:()-?#")
_ELIDED = re.compile(r"(?i)(?:[cdjlmnst]|qu|[a-z]{1,4}ll)'(?=\w\w)(?!ll|re$|ve$)")


class Sentence:
    def __init__(self, text: str) -> None:
        self.text = text

    @lazy
    def key(self) -> str:
        """Equal for sentences that differ only in case, spacing or how they end."""
        return " ".join(token for token in self._tokens if token != ",").casefold()

    @lazy
    def clauses(self) -> list[list[Word]]:
        clauses: list[list[Word]] = [[]]
        tokens = list(_as_read(self._tokens))
        for place, token in enumerate(tokens):
            word = read(token)
            if place == 0 or _opens_clause(tokens, place):
                word = read(word.text)  # its capital says nothing
            elif token == "A":  # as in "plan A"
                word = replace(word, sort="content", stem="A", senses=frozenset("A"))
            elif place > 1 and word.text in FILLER and (tokens[place - 1] + " " + token).istitle():
                word = replace(word, sort="content") if token != "I" else word  # part of a title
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


def sentences_in(plain_text: str) -> list[Sentence]:
    return [Sentence(text) for text in SENTENCE_END.split(plain_text) if text.strip()]


def _opens_clause(tokens: list[str], place: int) -> bool:
    """As in "To be sure: You want ...", but not in "Thanks, Will"."""
    word, goes_on = tokens[place].casefold(), "".join(tokens[place + 1 : place + 2]).isalnum()
    return tokens[place - 1] in ",:;" and goes_on and word != "may" and (word in FILLER or word == "one")


def _is_bland(words: list[Word]) -> bool:
    return all(word.sort == "filler" or word.stem in COURTESY for word in words)


def _is_apology(clause: list[Word]) -> bool:
    """In "Sorry for the confusion, but ...", it is all one what the writer is sorry or thankful for."""
    return _is_bland(clause) and any(word.text.startswith(_APOLOGIES) for word in clause)


def _as_read(tokens: list[str]) -> Iterator[str]:
    """The tokens with set phrases and contractions spelled out in one way."""
    tokens = [token for token in tokens if token != "-"]
    folded = [token.casefold() for token in tokens]
    at = 0
    while at < len(tokens):
        phrases = (
            each for each in PHRASES.get(folded[at], ()) if folded[at : at + len(each.said)] == each.said
        )
        if phrase := next(phrases, None):
            yield from phrase.read
        elif "'" in folded[at]:
            yield from _uncontracted(tokens[at])
        elif folded[at][0] == "u" and _DENIED.fullmatch(folded[at]):
            yield from ("not", folded[at][2:])
        elif not (at and folded[at] in _ORDINAL_ENDINGS and folded[at - 1].isdigit()):
            yield tokens[at]
        at += len(phrase.said) if phrase else 1


def _uncontracted(token: str) -> list[str]:
    if elided := _ELIDED.match(token):  # as in "l'hôtel"
        return ["ne"] * (elided[0].lower() == "n'") + [token[elided.end() :]]
    head, _, tail = token.rpartition("'")
    if tail.lower() == "t":
        return [head[:-1] or head, "not"]
    return [head, _CONTRACTED.get(tail.lower(), tail)] if head and tail else [token]


class ComparedText:
    """The sentences of one reply that are neither pleasantries nor found word for word in the other."""

    def __init__(self, sentences: Sequence[Sentence], shared_keys: Container[str] = ()) -> None:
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

    @lazy
    def spelling(self) -> str:
        return spelling_of(self.words)

    @lazy
    def grams(self) -> frozenset[str]:
        return frozenset(gram for _, gram in grams_in(self.spelling))

    def cover_by(self, other: "ComparedText") -> list[float]:
        """For each word, the share of its letters that stand in an n-gram which the other has too."""
        found = bytearray(len(self.spelling))
        for start, gram in grams_in(self.spelling):
            if gram in other.grams:
                found[start : start + len(gram)] = b"\1" * len(gram)
        shares, start = [], 1
        for word in self.words:
            shares.append(found.count(1, start, start + len(word.text)) / len(word.text))
            start += len(_spelled(word))
        return shares


def grams_in(text: str) -> Iterator[tuple[int, str]]:
    """Character n-grams and where they start. The more a script's letters say, the fewer make one."""
    for run in _SCRIPT_RUN.finditer(text):
        length = _GRAM_LENGTHS[run.lastgroup or ""]
        for start in range(run.start(), min(run.end(), len(text) - length + 1)):
            yield start, text[start : start + length]


def spelling_of(words: list[Word]) -> str:
    """With a space around each word, but for those of scripts that have none."""
    return " " + "".join(map(_spelled, words))


def _spelled(word: Word) -> str:
    return word.text if not word.text.isascii() and _UNSPACED.match(word.text) else word.text + " "
