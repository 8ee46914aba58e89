"""A reply's text and what is derived from it, cheapest first. Each part is worked out once."""

import re
from functools import cached_property

import regex

from app.echo.normalize import MAX_NORMALIZED_CHARS, digest, digest_of_normal, plain, tokens_of
from app.echo.statement import SENTENCE_END, Sentence, is_english, sentences_in
from app.echo.words import FRAMING, Sort, Word, senses_of, word_of

__all__ = ["SENTENCE_END", "Reply", "length_in_words"]

SHORT_REPLY_WORDS = 4
_WORDS_PER_LETTER = (
    (regex.compile(r"\p{Han}"), 0.6),
    (regex.compile(r"\p{Hangul}"), 0.4),
    (regex.compile(r"[\p{Hiragana}\p{Katakana}ー]"), 0.3),
    (regex.compile(r"[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"), 0.22),
)
_ENDS_OF_CONTRACTIONS = frozenset(("s", "t", "m", "d", "re", "ve", "ll"))
_LONG_NUMBER = re.compile(r"[1-9]\d{2,}|[a-z]+\d\w*")


class Reply:
    def __init__(self, text: str) -> None:
        self.text = text
        self.is_whole = len(text) <= MAX_NORMALIZED_CHARS
        """False for a text so long that only its hash stands for all of it."""

    @cached_property
    def plain(self) -> str:
        return plain(self.text[:MAX_NORMALIZED_CHARS])

    @cached_property
    def tokens(self) -> list[str]:
        return tokens_of(self.plain.casefold())

    @cached_property
    def hash(self) -> bytes | None:
        return digest_of_normal(" ".join(self.tokens)) if self.is_whole and self.tokens else digest(self.text)

    @cached_property
    def english(self) -> bool:
        return is_english(self._vocabulary)

    @cached_property
    def content(self) -> list[Word]:
        """Its distinct words that carry meaning."""
        words = (word_of(token, self.english) for token in self._vocabulary - _ENDS_OF_CONTRACTIONS)
        return [word for word in words if word.sort is Sort.CONTENT or word.sort is Sort.FIGURE]

    @cached_property
    def senses(self) -> frozenset[str]:
        return senses_of(self.content)

    @cached_property
    def ids(self) -> frozenset[str]:
        """Figures that have only one spelling, so that a new one is surely a new fact."""
        return frozenset(word.stem for word in self.content if _LONG_NUMBER.fullmatch(word.stem))

    @cached_property
    def sentences(self) -> list[Sentence]:
        return sentences_in(self.plain, self.english)

    @cached_property
    def is_short(self) -> bool:
        """Too little to be worth saying another way, like "Yes." or "You're very welcome!"."""
        if not self.is_whole or len(self.tokens) > 30:
            return False
        length = length_in_words(self.tokens)
        is_pleasantry = "?" not in self.tokens and all(sentence.is_pleasantry for sentence in self.sentences)
        return length < SHORT_REPLY_WORDS or (length <= 5 and is_pleasantry)

    def share_found_in(self, other: "Reply") -> float:
        """The share of its meaningful words that the other has too, or has a synonym of."""
        return sum(map(bool, map(other.senses.intersection, self._gist))) / (len(self._gist) or 1)

    def is_unrelated_to(self, other: "Reply") -> bool:
        return len(self.content) >= 2 and len(other.content) >= 2 and self.share_found_in(other) < 0.4

    @cached_property
    def _gist(self) -> list[frozenset[str]]:
        telling = [word.senses for word in self.content if word.stem not in FRAMING]
        return telling or [word.senses for word in self.content]

    @cached_property
    def _vocabulary(self) -> set[str]:
        return set(self.tokens)


def length_in_words(tokens: list[str]) -> float:
    """Scripts without spaces are counted by how many of their letters make a word."""
    return sum(_words_in(token) for token in tokens if token not in _ENDS_OF_CONTRACTIONS)


def _words_in(token: str) -> float:
    if not token.isascii():
        for script, weight in _WORDS_PER_LETTER:
            if script.match(token):
                return weight * len(token)
    return max(1, len(token) // 12) if token[0].isalnum() else 0
