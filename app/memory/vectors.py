"""Exact similarities of stored vectors.

They are worked out here, not in SQL: the embedded Postgres comes with a pgvector built for AVX-512,
whose operators crash the server on any other x86 processor.
"""

import numpy as np

from app.embeddings.embedder import Vectors
from app.lru import Lru
from app.memory.segments import Array
from app.storage.database import Database

_CACHE_BYTES = 16 * 1024 * 1024
_ENTRY_BYTES = 256
_HEADER_BYTES = 4  # and then come big-endian floats
_VECTORS = """
    SELECT id, ordinal, (
        SELECT vector_send(vector) FROM chunks WHERE indexed_turn_id = wanted.id AND ordinal = wanted.ordinal
    ) FROM unnest($1::bigint[], $2::integer[]) AS wanted (id, ordinal)
"""


class StoredVectors:
    """A row of `chunks` never changes and its id is never given out again, so the cache can't go stale."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._cache: Lru[tuple[int, int], bytes] = Lru(_CACHE_BYTES, lambda data: _ENTRY_BYTES + len(data))

    async def similarities(self, index_ids: Array, ordinals: Array, query: Vectors) -> Array:
        """NaN where a vector is gone."""
        keys = list(zip(index_ids.tolist(), ordinals.tolist(), strict=True))
        found = {key: self._cache.get(key) for key in keys}
        if missing := [key for key, data in found.items() if data is None]:
            for index_id, ordinal, sent in await self._database.fetch(_VECTORS, *zip(*missing, strict=True)):
                if sent is not None:
                    found[index_id, ordinal] = data = sent[_HEADER_BYTES:]
                    self._cache.put((index_id, ordinal), data)
        gone = np.full(len(query), np.nan, ">f4").tobytes()
        vectors = np.frombuffer(b"".join(found[key] or gone for key in keys), ">f4").astype(np.float32)
        similarities: Array = np.einsum("ij,j->i", vectors.reshape(-1, len(query)), query)
        return similarities
