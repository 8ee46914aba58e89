"""Any sentence-transformers model, on a GPU if there is one."""

import threading

import numpy as np
from sentence_transformers import SentenceTransformer

from app.embeddings.embedder import Embedder, Vectors


class SentenceTransformersEmbedder(Embedder):
    def __init__(self, model_name: str) -> None:
        self.model_name = model_name
        try:
            self._model = SentenceTransformer(model_name, local_files_only=True)
        except (OSError, ValueError):
            self._model = SentenceTransformer(model_name)
        # Each call reconfigures the model's tokenizer, which fails if another thread is using it.
        self._turn = threading.Lock()
        self.dimensions = self._encode(["warm up"]).shape[1]

    def _encode(self, texts: list[str]) -> Vectors:
        with self._turn:
            return np.asarray(self._model.encode(texts, show_progress_bar=False), dtype=np.float32)
