"""One reply's half of a comparison."""

from collections.abc import Container, Iterable, Sequence

from rapidfuzz import process
from rapidfuzz.distance import OSA

from app.echo.lazy import lazy
from app.echo.statement import Sentence
from app.echo.words import Word, senses_of


class Side:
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
