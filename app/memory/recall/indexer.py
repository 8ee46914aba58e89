"""The job that indexes the active branch of each of a session's threads for recall."""

import asyncio
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from app.embeddings.embedder import Vectors
from app.embeddings.service import EmbeddingService
from app.memory.branch_pages import (
    EPOCH_SQL,
    changes_since,
    note_progress,
    page_sql,
    pages,
    turns_in_passing,
    unless_erased,
)
from app.memory.recall.segments import ROLES, Chunked, chunk, searchable_text, signs_of
from app.storage.branch import Branch, Turn, TurnNode, node_of
from app.storage.history import History
from app.storage.repositories.jobs import Job, JobPostponed

_PAGE = page_sql("id AS index_id, model")
_PAGE_TURNS = 128
_BATCH_TOKENS = 50_000
_RETRY_MODEL_SECONDS = 5
# Past these, a message's chunks are found by their words alone, so that one huge text can't hold a worker.
_MOST_VECTORS = 1024
_MOST_VECTORS_OF_A_RESULT = 64

# Turns are indexed from the root down, so the deepest one tells how far that has come. After an erase, or
# with another model, every branch is checked once.
_STATE = f"""
    SELECT {EPOCH_SQL}, EXISTS (
        SELECT FROM memory_states
        WHERE conversation_id = $1 AND checked_epoch = epoch AND checked_model IS NOT DISTINCT FROM $2
    )
"""
_DEEPEST_INDEXED = """
    SELECT depth FROM conversation_turns t WHERE thread_id = $1 AND on_path AND (
        SELECT $2::text IS NULL OR model = $2 FROM indexed_turns WHERE turn_id = t.id
    ) ORDER BY depth DESC LIMIT 1
"""
_CHECKED = """
    INSERT INTO memory_states (conversation_id, checked_epoch, checked_model) VALUES ($1, $2, $3)
    ON CONFLICT (conversation_id) DO UPDATE SET checked_epoch = $2, checked_model = $3
"""
_SAVE = """
    INSERT INTO indexed_turns (conversation_id, model, turn_id, spans, terms)
    SELECT $1, $2, * FROM unnest($3::uuid[], $4::bytea[], $5::bytea[])
    ON CONFLICT (turn_id) DO NOTHING RETURNING turn_id, id
"""


class _ToEmbed(NamedTuple):
    turn: int
    ordinal: int
    text: str


class Indexer:
    def __init__(self, history: History, embeddings: EmbeddingService) -> None:
        self._history = history
        self._database = history.database
        self._embeddings = embeddings

    async def run(self, job: Job) -> None:
        """Without the embedding model it indexes the words, and comes back for the vectors."""
        model = None if await self._embeddings.embed([]) is None else self._embeddings.model_name
        [(epoch, is_checked)] = await self._database.fetch(_STATE, job.target, model)
        changes = await changes_since(self._database, job.target, "indexed_version", in_all=not is_checked)
        for thread_id in changes.thread_ids:
            branch = (await self._history.session(changes.ref, thread=thread_id)).branch
            depth = await self._database.fetchval(_DEEPEST_INDEXED, thread_id, model) if is_checked else 0
            await self._index_below(branch, depth or 0, model, epoch)
        async with unless_erased(self._database, job.target, epoch) as connection:
            if not is_checked:
                await connection.execute(_CHECKED, job.target, epoch, model)
            await note_progress(connection, job.target, "indexed_version", changes.version)
        if model is None:
            raise JobPostponed(_RETRY_MODEL_SECONDS)

    async def _index_below(self, branch: Branch, depth: int, model: str | None, epoch: int) -> None:
        async for rows in pages(self._database, branch, _PAGE, depth, branch.depth, _PAGE_TURNS):
            due = [
                node_of(row) for row in rows if row["index_id"] is None or model not in (None, row["model"])
            ]
            for nodes in _batches(due):
                await self._index(branch, await turns_in_passing(self._history, nodes), model, epoch)

    async def _index(self, branch: Branch, turns: Sequence[Turn], model: str | None, epoch: int) -> None:
        chunked, wanted = await asyncio.to_thread(_prepare, turns)
        vectors = await self._embeddings.embed([item.text for item in wanted]) if model else None
        embedded: list[tuple[_ToEmbed, Vectors]] = []
        if vectors is not None:
            embedded = list(zip(wanted, vectors, strict=True))
            for item, signs in zip(wanted, signs_of(vectors), strict=True):
                span = chunked[item.turn].spans[item.ordinal]
                span["signs"], span["has_vector"] = signs, True
        ids = [turn.node.id for turn in turns]
        async with unless_erased(self._database, branch.conversation_id, epoch) as connection:
            await connection.execute("DELETE FROM indexed_turns WHERE turn_id = ANY($1)", ids)
            rows = await connection.fetch(
                _SAVE,
                branch.conversation_id,
                None if vectors is None else model,
                ids,
                [item.spans.tobytes() for item in chunked],
                [item.terms for item in chunked],
            )
            saved = {row["turn_id"]: row["id"] for row in rows}
            await connection.executemany(
                "INSERT INTO chunks VALUES ($1, $2, $3)",
                [
                    (saved[ids[at.turn]], at.ordinal, vector)
                    for at, vector in embedded
                    if ids[at.turn] in saved
                ],
            )


def _batches(nodes: Sequence[TurnNode]) -> Iterator[list[TurnNode]]:
    batch: list[TurnNode] = []
    tokens = 0
    for node in nodes:
        batch.append(node)
        tokens += node.tokens
        if tokens > _BATCH_TOKENS or node is nodes[-1]:
            yield batch
            batch, tokens = [], 0


def _prepare(turns: Sequence[Turn]) -> tuple[list[Chunked], list[_ToEmbed]]:
    """The texts come sorted by length, so that a batch needs little padding."""
    chunked = [chunk(turn.messages) for turn in turns]
    wanted = []
    for number, (turn, (spans, _)) in enumerate(zip(turns, chunked, strict=True)):
        texts = [searchable_text(message) for message in turn.messages]
        place_in_message = np.arange(len(spans)) - np.searchsorted(spans["message"], spans["message"])
        most = np.where(spans["role"] == ROLES.index("tool"), _MOST_VECTORS_OF_A_RESULT, _MOST_VECTORS)
        for ordinal in np.flatnonzero(place_in_message < most).tolist():
            span = spans[ordinal]
            wanted.append(_ToEmbed(number, ordinal, texts[span["message"]][span["start"] : span["end"]]))
    return chunked, sorted(wanted, key=lambda item: len(item.text))
