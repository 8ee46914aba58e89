"""Two replies side by side: what each says that the other does not."""

from typing import NamedTuple

from rapidfuzz.distance import LCSseq

from app.echo.lazy import lazy
from app.echo.near.words import FRAMING, Word
from app.echo.reply import Reply


class Edit(NamedTuple):
    """One place where the wording differs."""

    old: list[Word]
    new: list[Word]
    inside: bool  # the same words stand before it and after it


class Comparison:
    def __init__(self, earlier: Reply, later: Reply) -> None:
        self.earlier, self.later = earlier, later
        shared = earlier.sentence_keys & later.sentence_keys
        self.old, self.new = earlier.compared(shared), later.compared(shared)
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
