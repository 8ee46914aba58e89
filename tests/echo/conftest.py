import pytest

from app.embeddings.backends import load_embedder
from app.settings import Settings
from tests.echo.conversation import Conversation


@pytest.fixture(scope="package")
def embedder():
    return load_embedder(Settings())


@pytest.fixture
def chat(embedder):
    return Conversation(embedder)
