"""The model as an event loop uses it: loaded in the background, run in threads, optional."""

import asyncio
import hashlib
import os
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import structlog
from cachetools import LRUCache

from app.embeddings.backends import load_embedder
from app.embeddings.embedder import Embedder, Vectors, readable_part
from app.embeddings.errors import EmbedderUnavailable
from app.settings import Settings

log = structlog.get_logger()

FIRST_LOAD_WAIT_SECONDS = 15.0
FIRST_RETRY_SECONDS = 2.0
_LONGEST_RETRY_SECONDS = 120.0
_CACHED_VECTORS = 8192
_THREADS = 2
_NICENESS = 5
# A long list gives its thread back this often, so that other requests get a turn.
_TEXTS_PER_HOP = 8


class EmbeddingService:
    def __init__(self, settings: Settings) -> None:
        self.model_name = settings.embedding_model
        self._settings = settings
        self._embedder: Embedder | None = None
        self._loading: asyncio.Task[None] | None = None
        self._ready = asyncio.Event()
        self._worth_no_wait = asyncio.Event()
        self._threads = ThreadPoolExecutor(_THREADS, "embed", initializer=_yield_to_the_event_loop)
        self._cache: LRUCache[bytes, Vectors] = LRUCache(_CACHED_VECTORS)

    @property
    def available(self) -> bool:
        return self._embedder is not None

    def start(self) -> None:
        """Call it on the running loop. The first use calls it too."""
        if self._loading is None:
            self._loading = asyncio.create_task(self._keep_loading())

    async def wait_ready(self, timeout: float) -> bool:
        self.start()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._ready.wait(), timeout)
        return self.available

    async def embed(self, texts: Sequence[str]) -> Vectors | None:
        """Unit rows, or None while there is no model."""
        embedder = self._embedder or await self._after_first_load()
        if embedder is None:
            return None
        if not texts:
            return embedder.embed(texts)
        loop = asyncio.get_running_loop()
        parts = [
            await loop.run_in_executor(self._threads, embedder.embed, texts[start : start + _TEXTS_PER_HOP])
            for start in range(0, len(texts), _TEXTS_PER_HOP)
        ]
        return np.concatenate(parts)

    async def embed_cached(self, texts: Sequence[str]) -> Vectors | None:
        """As `embed`, but remembers recent vectors. The cache holds hashes, never text."""
        if not texts:
            return await self.embed(texts)
        keys = [hashlib.sha256(readable_part(text).encode()).digest() for text in texts]
        vectors = {key: known for key in keys if (known := self._cache.get(key)) is not None}
        missing = {key: text for key, text in zip(keys, texts, strict=True) if key not in vectors}
        if missing:
            computed = await self.embed(list(missing.values()))
            if computed is None:
                return None
            for key, vector in zip(missing, computed, strict=True):
                vectors[key] = self._cache[key] = vector.copy()
        return np.stack([vectors[key] for key in keys])

    async def close(self) -> None:
        if self._loading is not None:
            self._loading.cancel()
            await asyncio.wait([self._loading])
        self._embedder = None
        self._worth_no_wait.set()
        self._threads.shutdown(wait=False)

    async def _after_first_load(self) -> Embedder | None:
        """Requests wait for the first attempt only, and none waits once one has waited in vain."""
        self.start()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._worth_no_wait.wait(), FIRST_LOAD_WAIT_SECONDS)
        self._worth_no_wait.set()
        return self._embedder

    async def _keep_loading(self) -> None:
        pause = FIRST_RETRY_SECONDS
        while self._embedder is None:
            try:
                self._embedder = await asyncio.wrap_future(_load_in_thread(self._settings))
            except EmbedderUnavailable as error:
                log.warning(
                    "Serving without embeddings until the model loads",
                    reason=error.detail,
                    retry_in_seconds=pause,
                )
                self._worth_no_wait.set()
                await asyncio.sleep(pause)
                pause = min(pause * 2, _LONGEST_RETRY_SECONDS)
        log.info("Embedding model loaded", model=self.model_name)
        self._worth_no_wait.set()
        self._ready.set()


def _yield_to_the_event_loop() -> None:
    """When cores are short, the many requests that need no model come before the few that do."""
    if sys.platform == "linux":  # elsewhere, priority belongs to the whole process
        with suppress(OSError):
            os.nice(_NICENESS)


def _load_in_thread(settings: Settings) -> Future[Embedder]:
    """A daemon thread, since an executor's would keep the process alive through a stalled download."""
    outcome: Future[Embedder] = Future()
    outcome.set_running_or_notify_cancel()

    def load() -> None:
        try:
            outcome.set_result(load_embedder(settings))
        except EmbedderUnavailable as error:
            outcome.set_exception(error)

    threading.Thread(target=load, name="embedder-load", daemon=True).start()
    return outcome
