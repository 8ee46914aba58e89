import threading

import numpy as np
import pytest

from app.embeddings import service
from app.embeddings.onnx_backend import find_onnx_files
from app.embeddings.service import EmbeddingService
from app.settings import Settings


@pytest.fixture
async def service_with():
    made = []

    def make(**values):
        made.append(EmbeddingService(Settings(_env_file=None, **values)))
        return made[-1]

    yield make
    for embeddings in made:
        await embeddings.close()


async def test_the_first_call_waits_for_the_model_and_the_cache_changes_nothing(service_with):
    embeddings = service_with()
    texts = [f"reply number {number % 15}" for number in range(20)] + ["\0\ud800"]
    plain = await embeddings.embed(texts)
    assert embeddings.available and plain.shape == (21, 384)
    assert np.array_equal(await embeddings.embed_cached(texts[:5]), plain[:5])
    (await embeddings.embed_cached(texts))[:] = 0  # a caller's copy is its own
    assert np.array_equal(await embeddings.embed_cached(texts), plain)
    assert (await embeddings.embed_cached([])).shape == (0, 384)


async def test_it_keeps_trying_until_the_model_is_there(service_with, tmp_path, monkeypatch):
    monkeypatch.setattr(service, "FIRST_RETRY_SECONDS", 0.05)
    embeddings = service_with(embedding_model=str(tmp_path))
    assert await embeddings.embed(["hello"]) is None
    assert await embeddings.embed_cached(["hello"]) is None
    assert not await embeddings.wait_ready(0.01)

    files = find_onnx_files(Settings(_env_file=None).embedding_model)
    (tmp_path / "tokenizer.json").symlink_to(files.tokenizer)
    (tmp_path / "model.onnx").symlink_to(files.graph)
    assert await embeddings.wait_ready(60)
    assert (await embeddings.embed(["hello"])).shape == (1, 384)


async def test_a_stalled_download_holds_up_neither_requests_nor_closing(service_with, monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(service, "load_embedder", lambda _: released.wait(60))
    monkeypatch.setattr(service, "FIRST_LOAD_WAIT_SECONDS", 0.01)
    embeddings = service_with()
    assert await embeddings.embed(["hello"]) is None
    await embeddings.close()
    released.set()
    assert not embeddings.available
