"""The job that indexes the active branch of each of a session's threads for recall."""

import asyncio
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from app.embeddings.service import EmbeddingService
from app.memory.recall.segments import ROLES, Chunked, chunk, searchable_text, signs_of
from app.memory.service import turns_in_passing, unless_erased
from app.storage.branch import Branch, Turn, TurnNode
from app.storage.history import History
from app.storage.repositories.jobs import Job, JobPostponed
from app.storage.repositories.memory_states import changes_since, note_checked, note_progress, read_epoch
from app.storage.repositories.recall import deepest_indexed, pages, replace_index

_PAGE_TURNS = 128
_BATCH_TOKENS = 50_000
_RETRY_MODEL_SECONDS = 5
# Past these, a message's chunks are found by their words alone, so that one huge text can't hold a worker.
_MOST_VECTORS = 1024
_MOST_VECTORS_OF_A_RESULT = 64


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
        # Turns are indexed from the root down, so the deepest one tells how far that has come. After an
        # erase, or with another model, every branch is checked once.
        epoch, is_checked = await read_epoch(self._database, job.target, model)
        changes = await changes_since(self._database, job.target, "indexed_version", in_all=not is_checked)
        for thread_id in changes.thread_ids:
            branch = (await self._history.session(changes.ref, thread=thread_id)).branch
            depth = await deepest_indexed(self._database, thread_id, model) if is_checked else 0
            await self._index_below(branch, depth, model, epoch)
        async with unless_erased(self._database, job.target, epoch) as connection:
            if not is_checked:
                await note_checked(connection, job.target, epoch, model)
            await note_progress(connection, job.target, "indexed_version", changes.version)
        if model is None:
            raise JobPostponed(_RETRY_MODEL_SECONDS)

    async def _index_below(self, branch: Branch, depth: int, model: str | None, epoch: int) -> None:
        async for rows in pages(self._database, branch, depth, branch.depth, _PAGE_TURNS):
            due = [row.node for row in rows if not row.index_id or model not in (None, row.model)]
            for nodes in _batches(due):
                await self._index(branch, await turns_in_passing(self._history, nodes), model, epoch)

    async def _index(self, branch: Branch, turns: Sequence[Turn], model: str | None, epoch: int) -> None:
        chunked, wanted = await asyncio.to_thread(_prepare, turns)
        vectors = await self._embeddings.embed([item.text for item in wanted]) if model else None
        embedded = []
        if vectors is not None:
            for item, vector, signs in zip(wanted, vectors, signs_of(vectors), strict=True):
                span = chunked[item.turn].spans[item.ordinal]
                span["signs"], span["has_vector"] = signs, True
                embedded.append((turns[item.turn].node.id, item.ordinal, vector))
        rows = [
            (turn.node.id, spans.tobytes(), terms)
            for turn, (spans, terms) in zip(turns, chunked, strict=True)
        ]
        async with unless_erased(self._database, branch.conversation_id, epoch) as connection:
            await replace_index(
                connection, branch.conversation_id, None if vectors is None else model, rows, embedded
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
        ordinal_in_message = np.arange(len(spans)) - np.searchsorted(spans["message"], spans["message"])
        most = np.where(spans["role"] == ROLES.index("tool"), _MOST_VECTORS_OF_A_RESULT, _MOST_VECTORS)
        for ordinal in np.flatnonzero(ordinal_in_message < most).tolist():
            span = spans[ordinal]
            wanted.append(_ToEmbed(number, ordinal, texts[span["message"]][span["start"] : span["end"]]))
    return chunked, sorted(wanted, key=lambda item: len(item.text))
