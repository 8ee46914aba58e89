"""Finds the passages of a branch that bear on a query.

Similarities are worked out here, not in SQL: the embedded Postgres comes with a pgvector built for AVX-512,
whose operators crash the server on any other x86 processor.
"""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache

from app.embeddings.embedder import Vectors
from app.embeddings.service import EmbeddingService
from app.memory.recall.cache import SegmentCache
from app.memory.recall.ranking import Corpus, Ranking
from app.memory.recall.segments import ROLES, Array, position_of, searchable_text, split_position
from app.memory.text import terms_of
from app.messages.parts import Role
from app.messages.text import cut_middle
from app.offload import run_sized
from app.storage.branch import Branch, Turn, TurnNode
from app.storage.history import History
from app.storage.repositories.recall import read_vectors, visible_at
from app.storage.repositories.summaries import Outline

_CACHE_BYTES = 16 * 1024 * 1024

EXCERPT_OVERHEAD = 2

_QUERY_CHARS = 1000
_SHORTLIST = 200
_MOST_SHORTLISTED = 2000
_SPARE = 1.1  # some passages turn out to repeat others, or the window
# What compaction took out of the window comes back only if the query clearly asks for it.
_MOST_FROM_THE_WINDOW = 4
_CLEAR_WORD_SHARE = 0.3
_CLEAR_SIMILARITY = 0.45


class Query(NamedTuple):
    text: str
    vectors: "asyncio.Future[Vectors | None]"


class Passage(NamedTuple):
    node: TurnNode
    message: int
    start: int
    text: str
    tokens: int
    role: Role
    ends_message: bool


@dataclass(frozen=True)
class Scope:
    """Messages are given as (depth, index). Recall reads all before `window_start`, and those `shortened`."""

    window_start: tuple[int, int]
    shortened: Sequence[tuple[int, int]] = ()
    muted_reply_depths: Collection[int] = ()

    @property
    def depth(self) -> int:
        depth, index = self.window_start
        return max([depth if index else depth - 1, *(depth for depth, _ in self.shortened)])


class Recall:
    def __init__(self, history: History, embeddings: EmbeddingService) -> None:
        self._history = history
        self._embeddings = embeddings
        self._segments = SegmentCache(history, embeddings.model_name)
        # A row of `chunks` never changes and its id is never given out again, so this can't go stale.
        self._vectors: LRUCache[tuple[int, int], bytes] = LRUCache(_CACHE_BYTES, _memory_for)

    def begin(self, text: str) -> Query:
        """Starts embedding a query, which then runs beside whatever the caller does before it searches."""
        text = cut_middle(text, _QUERY_CHARS)
        return Query(text, asyncio.ensure_future(self._embeddings.embed_cached([text])))

    async def search(
        self, branch: Branch, outline: Outline, scope: Scope, query: Query | None, tokens: int
    ) -> list[Passage]:
        """Best first, and a little more than `tokens`. The default query is the newest user text."""
        segments = await self._segments.through(branch, outline, min(scope.depth, branch.depth))
        if not any(segments):
            return []
        corpus = Corpus(segments)
        eligible = _eligible(corpus, outline, scope)
        if query is None:
            said_by_user = np.flatnonzero(eligible & (corpus.column("role") == ROLES.index("user")))
            newest = await self._read(branch, corpus, said_by_user[-1:])
            query = self.begin(newest[0].text) if newest else None
        if query is None or not eligible.any():
            return []
        ranking, chunks = await self._rank(corpus, eligible, query, tokens)
        positions, costs = corpus.pick(chunks, "position", "tokens")
        in_window = positions >= position_of(*scope.window_start)
        clear = (ranking.word_share[chunks] >= _CLEAR_WORD_SHARE) | (
            ranking.similarity[chunks] >= _CLEAR_SIMILARITY
        )
        wanted = ~in_window | (clear & (np.cumsum(in_window & clear) <= _MOST_FROM_THE_WINDOW))
        spent_before = np.cumsum((costs + EXCERPT_OVERHEAD) * wanted) - costs
        return await self._read(branch, corpus, chunks[wanted & (spent_before <= tokens * _SPARE)])

    async def _rank(
        self, corpus: Corpus, eligible: Array, query: Query, tokens: int
    ) -> tuple[Ranking, Array]:
        """Signs in memory make a shortlist, and the stored vectors put that in its exact order."""
        has_vectors = any(segment.chunks.has_vector.any() for segment in corpus.segments)
        vectors = await query.vectors if has_vectors else None
        vector = None if vectors is None else vectors[0]
        size, count = len(eligible), min(max(_SHORTLIST, tokens // 20), _MOST_SHORTLISTED)
        ranking = await run_sized(size, partial(Ranking, corpus, eligible, terms_of(query.text), vector))
        chunks = await run_sized(size, partial(ranking.best, count))
        if vector is None:
            return ranking, chunks
        chunks = chunks[corpus.pick(chunks, "has_vector")[0]]
        index_ids, ordinals = corpus.pick(chunks, "index_id", "ordinal")
        exact = await self._similarities(index_ids, ordinals, vector)
        ranking.similarity[chunks] = np.where(np.isnan(exact), ranking.similarity[chunks], exact)
        return ranking, await run_sized(size, partial(ranking.best, count))

    async def _similarities(self, index_ids: Array, ordinals: Array, query: Vectors) -> Array:
        """NaN where a vector is gone."""
        keys = list(zip(index_ids.tolist(), ordinals.tolist(), strict=True))
        found = {key: self._vectors.get(key) for key in keys}
        if missing := [key for key, data in found.items() if data is None]:
            read = await read_vectors(self._history.database, missing)
            found.update(read)
            self._vectors.update(read)
        gone = np.full(len(query), np.nan, ">f4").tobytes()
        vectors = np.frombuffer(b"".join(found[key] or gone for key in keys), ">f4").astype(np.float32)
        similarities: Array = np.einsum("ij,j->i", vectors.reshape(-1, len(query)), query)
        return similarities

    async def _read(self, branch: Branch, corpus: Corpus, chunks: Array) -> list[Passage]:
        """The text comes from the turns themselves, and Postgres says which of them are visible."""
        columns = [column.tolist() for column in corpus.pick(chunks, "position", "start", "end", "tokens")]
        depths = {split_position(position)[0] for position in columns[0]}
        nodes = await visible_at(self._history.database, branch, depths)
        turns = {turn.node.depth: turn for turn in await self._history.turns(nodes)}
        passages = []
        for position, start, end, tokens in zip(*columns, strict=True):
            depth, index = split_position(position)
            if (turn := turns.get(depth)) and index < len(said := _said_in(turn)):
                role, text = said[index]
                passages.append(
                    Passage(turn.node, index, start, text[start:end], tokens, role, end >= len(text))
                )
        return passages


def _memory_for(vector: bytes) -> int:
    return 256 + len(vector)


def _said_in(turn: Turn) -> list[tuple[Role, str]]:
    return turn.body.memo("said", lambda _: [(one.role, searchable_text(one)) for one in turn.messages])


def _eligible(corpus: Corpus, outline: Outline, scope: Scope) -> Array:
    def of_turn(depth: int) -> slice:
        return corpus.between(position_of(depth, 0), position_of(depth + 1, 0))

    eligible = np.zeros(len(corpus.positions), bool)
    eligible[corpus.between(0, position_of(*scope.window_start))] = True
    for depth, index in scope.shortened:
        eligible[corpus.between(position_of(depth, index), position_of(depth, index + 1))] = True
    for depth in outline.ignored:
        eligible[of_turn(depth)] = False
    for depth in scope.muted_reply_depths:
        eligible[of_turn(depth)] &= corpus.column("role")[of_turn(depth)] != ROLES.index("assistant")
    return eligible
