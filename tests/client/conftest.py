from uuid import uuid4

import pytest

from antiecho_client import Antiecho, AsyncAntiecho


@pytest.fixture(autouse=True)
def nothing_leaves_this_machine(monkeypatch):
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    for prefix in ("LANGSMITH", "LANGCHAIN"):
        monkeypatch.setenv(f"{prefix}_TRACING", "false")
        monkeypatch.setenv(f"{prefix}_TRACING_V2", "false")
    monkeypatch.delenv("ANTIECHO_API_KEY", raising=False)


@pytest.fixture
def client(api):
    with Antiecho(api.url) as connected:
        yield connected


@pytest.fixture
async def async_client(api):
    async with AsyncAntiecho(api.url) as connected:
        yield connected


@pytest.fixture
def chat(client):
    return client.session(f"chat-{uuid4().hex}")
