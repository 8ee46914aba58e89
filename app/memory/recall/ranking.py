"""Ranks a branch's chunks for a query, by meaning and by rare words. Pure."""

from collections.abc import Collection, Sequence
from functools import cache, cached_property
from math import isqrt

import numpy as np

from app.embeddings.embedder import Vectors
from app.memory.recall.segments import SIGN_BITS, Array, Segment, signs_of

_LENGTH_NORMALISATION = 0.3
_FEEDBACK_HITS = 5
_FEEDBACK_WEIGHT = 0.5
_BACKGROUND_SAMPLE = 256
_SURE_HITS = 3
_LEAST_SIMILARITY = 0.25
# An answer often stands next to the words that match, and a topic runs on for some messages.
_NEIGHBOUR_LIFT = np.array([0.03] * 6 + [0.33, 0.38, 0.03, 0.38, 0.33] + [0.03] * 6, np.float32)


class Corpus:
    """The segments, read as one sequence of chunks."""

    def __init__(self, segments: Sequence[Segment]) -> None:
        self.segments = segments
        self.offsets = np.cumsum([0, *map(len, segments)])

    def __len__(self) -> int:
        return int(self.offsets[-1])

    @cached_property
    def positions(self) -> Array:
        return self.column("position")

    def column(self, name: str) -> Array:
        columns = [getattr(segment.chunks, name) for segment in self.segments]
        return columns[0] if len(columns) == 1 else np.concatenate(columns, axis=-1)

    def pick(self, chunks: Array, *names: str) -> list[Array]:
        """Some columns of a few chunks, without touching the rest."""
        owners = self.offsets.searchsorted(chunks, "right") - 1
        numbers = np.unique(owners).tolist() or [0]
        groups = [(self.segments[n].chunks, chunks[owners == n] - self.offsets[n]) for n in numbers]
        back = owners.argsort(kind="stable").argsort()
        return [
            np.concatenate([getattr(group, name)[..., at] for group, at in groups], axis=-1)[..., back]
            for name in names
        ]

    def between(self, first_position: int, end_position: int) -> slice:
        return slice(*self.positions.searchsorted([first_position, end_position]).tolist())


class Ranking:
    """Scores are in standard deviations over the eligible chunks, so the two kinds can be added."""

    def __init__(
        self, corpus: Corpus, eligible: Array, terms: Collection[int], vector: Vectors | None
    ) -> None:
        self._corpus = corpus
        self._eligible = eligible
        self._embedded = eligible & corpus.column("has_vector") & (vector is not None)
        lengths = corpus.column("term_count").astype(np.float32)
        self._substance = np.log1p(lengths)
        self.word_share = self._word_share(np.fromiter(terms, np.uint32))
        relative_length = lengths / max(1.0, float(lengths.mean()))
        self._words = _standardised(
            self.word_share / (1 + _LENGTH_NORMALISATION * (relative_length - 1)), eligible
        )
        self.similarity = np.zeros(len(eligible), np.float32)
        self._related: Array = np.zeros(len(eligible), np.float32)
        if vector is not None and self._embedded.any():
            self.similarity = self._estimated_similarity(vector, min(len(vector), SIGN_BITS))
            self._related = _FEEDBACK_WEIGHT * _standardised(self._like_the_best_hits(), self._embedded)

    def best(self, count: int) -> Array:
        """Best first. Write exact values into `similarity` and ask again, for a better order."""
        direct = self._direct()
        score = direct + self._related
        score += _lift_by_neighbours(np.maximum(score, 0)) + self._substance
        # However small the budget, the plainest matches come before their neighbours.
        sure = self._top(direct, _SURE_HITS)
        score[sure] = score.max() + len(sure) - np.arange(len(sure))
        return self._top(score, count)

    def matches(self, count: int) -> tuple[Array, Array]:
        """For a search: the chunks that match by themselves, best first, and their scores."""
        direct = self._direct()
        is_match = (self.word_share > 0) | (self._embedded & (self.similarity >= _LEAST_SIMILARITY))
        top = self._top(np.where(is_match, direct, -np.inf), count)
        return top[is_match[top]], direct[top[is_match[top]]]

    def _direct(self) -> Array:
        direct: Array = self._words + _standardised(self.similarity, self._embedded)
        return direct

    def _top(self, score: Array, count: int) -> Array:
        score = np.where(self._eligible, score, -np.inf)
        # What `count` of a sample reach, at least as many of all do. That spares sorting the rest.
        sample = np.sort(score[:: max(1, isqrt(len(score) // count))])
        least = sample[-count] if count <= len(sample) else -np.inf
        # Among equals the newest wins, since it may correct the others.
        newest_first = np.flatnonzero((score >= least) & self._eligible)[::-1]
        top: Array = newest_first[(-score[newest_first]).argsort(kind="stable")[:count]]
        return top

    def _word_share(self, terms: Array) -> Array:
        """How much of the query each chunk holds, with words weighed by their rarity as in BM25."""
        corpus = self._corpus
        holders = [segment.holders_of(terms) for segment in corpus.segments]
        counts = np.array([[len(chunks) for chunks in found] for found in holders], np.int64)
        rarity = np.log1p((len(corpus) - counts.sum(0) + 0.5) / (counts.sum(0) + 0.5))
        if not counts.any():
            return np.zeros(len(corpus), np.float32)
        sums = [
            np.bincount(np.concatenate(found), np.repeat(rarity / rarity.sum(), count), len(segment))
            for segment, found, count in zip(corpus.segments, holders, counts, strict=True)
        ]
        return np.concatenate(sums, dtype=np.float32)

    def _estimated_similarity(self, vector: Vectors, bits: int) -> Array:
        """The share of signs in which two vectors differ estimates the angle between them."""
        signs = signs_of(vector[None, :]).T
        differing = [
            np.bitwise_count(segment.chunks.signs ^ signs).sum(0, np.uint16)
            for segment in self._corpus.segments
        ]
        return _cosines(bits).take(np.concatenate(differing))

    def _like_the_best_hits(self) -> Array:
        """Relevance feedback: what sets the best hits apart from the usual talk is a second query."""
        hits = self._top(self._direct(), _FEEDBACK_HITS)
        usual = np.flatnonzero(self._embedded)
        usual = usual[:: 1 + len(usual) // _BACKGROUND_SAMPLE]
        [signs] = self._corpus.pick(np.concatenate([hits, usual]), "signs")
        bits = np.unpackbits(np.ascontiguousarray(signs.T).view(np.uint8), axis=1)
        direction = bits[: len(hits)].mean(0, np.float32) - bits[len(hits) :].mean(0, np.float32)
        return self._estimated_similarity(direction, SIGN_BITS)


def _lift_by_neighbours(score: Array) -> Array:
    """A side at a time, since NumPy is several times faster with a short kernel."""
    reach = len(_NEIGHBOUR_LIFT) // 2
    from_later = np.convolve(score, _NEIGHBOUR_LIFT[: reach + 1])[reach:]
    from_later[1:] += np.convolve(score, _NEIGHBOUR_LIFT[reach + 1 :])[: len(score) - 1]
    return from_later


@cache
def _cosines(bits: int) -> Array:
    return np.cos(np.pi * np.arange(SIGN_BITS + 1) / bits).astype(np.float32)


def _standardised(values: Array, counted: Array) -> Array:
    """Zero for what is not counted."""
    count = max(1, int(np.count_nonzero(counted)))
    centred: Array = (values - np.einsum("i,i", values, counted) / np.float32(count)) * counted
    centred /= np.sqrt(np.einsum("i,i", centred, centred) / np.float32(count)) + 1e-6
    return centred
