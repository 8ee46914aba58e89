import shutil
import socket
from importlib.util import find_spec

import numpy as np
import pytest

from app.embeddings.backends import load_embedder
from app.embeddings.errors import EmbedderUnavailable
from app.embeddings.onnx_backend import find_onnx_files
from app.settings import Settings
from tests.support.servers import skip_unless_ci

TEXTS = [
    "Your parcel will arrive on Friday.",
    "The package gets to you on Friday.",
    "Preheat the oven to 200 degrees.",
    "A long reply goes on and on about baggage allowances. " * 60,
]


def settings(**values):
    return Settings(_env_file=None, **values)


@pytest.fixture(scope="module")
def embedder():
    return load_embedder(settings())


@pytest.fixture
def model_folder(tmp_path):
    files = find_onnx_files(settings().embedding_model)
    shutil.copyfile(files.graph, tmp_path / "model.onnx")
    shutil.copyfile(files.tokenizer, tmp_path / "tokenizer.json")
    return tmp_path


def test_rows_are_unit_vectors_that_follow_meaning(embedder):
    vectors = embedder.embed(TEXTS)
    assert vectors.shape == (4, 384) and vectors.dtype == np.float32
    assert np.allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)
    assert vectors[0] @ vectors[1] > 0.6 > 0.3 > vectors[0] @ vectors[2]


def test_a_vector_does_not_depend_on_its_batch(embedder):
    assert np.array_equal(embedder.embed(TEXTS)[1], embedder.embed(TEXTS[1:2])[0])


def test_any_text_is_safe(embedder):
    texts = ["", "\0", "a\ud800b", "<|endoftext|>", " " * 10**6, "x" * 30_000_000, "字" * 10**5]
    assert np.allclose(np.linalg.norm(embedder.embed(texts), axis=1), 1, atol=1e-5)
    assert embedder.embed([]).shape == (0, 384)


def test_a_cached_model_loads_without_the_network(embedder, monkeypatch):
    attempts = []

    def refuse(*arguments, **_):
        attempts.append(arguments)
        raise OSError("no network")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "send", refuse)
    assert load_embedder(settings()).dimensions == embedder.dimensions
    assert not attempts


def test_a_folder_serves_as_the_model(embedder, model_folder):
    local = load_embedder(settings(embedding_model=str(model_folder)))
    assert np.array_equal(local.embed(TEXTS), embedder.embed(TEXTS))


def test_a_model_that_pools_its_first_token_is_read_that_way(embedder, model_folder):
    (model_folder / "1_Pooling").mkdir()
    (model_folder / "1_Pooling" / "config.json").write_text('{"pooling_mode_cls_token": true}')
    local = load_embedder(settings(embedding_model=str(model_folder)))
    assert local.embed(TEXTS[:1])[0] @ embedder.embed(TEXTS[:1])[0] < 0.9


def test_a_damaged_or_missing_file_is_named_with_the_fix(model_folder):
    (model_folder / "model.onnx").write_bytes(b"cut short")
    with pytest.raises(EmbedderUnavailable, match="ANTIECHO_EMBEDDING_MODEL"):
        load_embedder(settings(embedding_model=str(model_folder)))
    (model_folder / "model.onnx").unlink()
    with pytest.raises(EmbedderUnavailable, match="ANTIECHO_EMBEDDING_BACKEND=sentence-transformers"):
        load_embedder(settings(embedding_model=str(model_folder)))


def test_the_backends_agree(embedder):
    if find_spec("sentence_transformers") is None:
        skip_unless_ci("the sentence-transformers extra is not installed")
    other = load_embedder(settings(embedding_backend="sentence-transformers"))
    assert other.model_name == embedder.model_name
    assert (other.embed(TEXTS) * embedder.embed(TEXTS)).sum(axis=1).min() > 0.97
