"""Two replies side by side: what each says that the other does not."""

from collections.abc import Iterable
from typing import NamedTuple

from rapidfuzz import process
from rapidfuzz.distance import OSA, LCSseq

from app.echo.lazy import lazy
from app.echo.reply import Reply
from app.echo.statement import Sentence
from app.echo.words import FRAMING, Word, senses_of


class Side:
    """The sentences of one reply that are neither pleasantries nor found word for word in the other."""

    def __init__(self, reply: Reply, other: Reply) -> None:
        shared = {sentence.key for sentence in other.sentences}
        self.reply = reply
        self.shared = [sentence for sentence in reply.sentences if sentence.key in shared]
        self.own = [sentence for sentence in reply.sentences if sentence.key not in shared]
        self.sentences: list[Sentence] = [sentence for sentence in self.own if not sentence.is_pleasantry]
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
        if len(word.text) < 7 or not self.reply.english:
            return False
        return process.extractOne(word.text, self._spellings, scorer=OSA.distance, score_cutoff=1) is not None

    @lazy
    def _spellings(self) -> list[str]:
        return list({word.text for word in self.words})

    @lazy
    def _joined(self) -> set[str]:
        return {first.text + second.text for first, second in zip(self.words, self.words[1:], strict=False)}


class Edit(NamedTuple):
    """One place where the wording differs."""

    old: list[Word]
    new: list[Word]
    inside: bool  # the same words stand before it and after it


class Comparison:
    def __init__(self, earlier: Reply, later: Reply) -> None:
        self.old, self.new = Side(earlier, later), Side(later, earlier)
        self.english = earlier.english and later.english

    @lazy
    def gained(self) -> list[Word]:
        return [word for word in self.new.content if not self.old.has(word)]

    @lazy
    def kept(self) -> list[Word]:
        gained = {word.stem for word in self.gained}
        return [word for word in self.new.content if word.stem not in gained]

    @lazy
    def news(self) -> set[str]:
        """The stems of the gained words that do more than introduce a fact."""
        return {word.stem for word in self.gained} - FRAMING

    @lazy
    def lost(self) -> list[Word]:
        return [word for word in self.old.content if not self.new.has(word)]

    @lazy
    def edits(self) -> list[Edit]:
        old, new = self.old.words, self.new.words
        blocks = LCSseq.editops([word.stem for word in old], [word.stem for word in new]).as_matching_blocks()
        edits, old_at, new_at = [], 0, 0
        for block in blocks:
            if block.a > old_at or block.b > new_at:
                edits.append(Edit(old[old_at : block.a], new[new_at : block.b], bool(old_at and block.size)))
            old_at, new_at = block.a + block.size, block.b + block.size
        return edits

    @lazy
    def aligned_share(self) -> float:
        """How much of the two is the same words in the same order."""
        edited = sum(len(edit.old) + len(edit.new) for edit in self.edits)
        return 1 - edited / (len(self.old.words) + len(self.new.words) or 1)


def meaningful(words: Iterable[Word]) -> list[Word]:
    """The distinct words that carry meaning."""
    return list({word.stem: word for word in words if word.sort in ("content", "figure")}.values())
