import httpx2
import pytest

from app import server
from app.settings import Settings
from app.storage.api_keys import create_key
from app.storage.migrate import migrate
from tests.gateway.chats import user
from tests.support.sessions import http_client, ok


@pytest.fixture
def own_app(servers, upstream, monkeypatch):
    """With a database of its own, since a key ends open mode for good."""
    url = servers.create_database()
    migrate(url)
    settings = Settings(
        database_url=url, redis_url=servers.redis.url, upstream_url=upstream.url, _env_file=None
    )
    monkeypatch.setattr(server, "configure_logging", lambda _: None)
    monkeypatch.setattr(server, "load_settings", lambda: settings)
    return server.create_app()


async def test_an_antiecho_key_never_goes_upstream_and_tenants_share_no_reply(own_app, upstream):
    model = upstream.model("For the first.", "For the second.")
    body = {"model": model.name, "messages": [user("Hi")]}
    replies = []
    client = http_client("http://localhost", transport=httpx2.ASGITransport(own_app))
    async with own_app.router.lifespan_context(own_app), client as http:
        for tenant in ("first", "second"):
            key = await create_key(own_app.state.services.database, tenant, False)
            headers = {"Authorization": f"Bearer {key}", "X-Session-Id": "s", "Idempotency-Key": "k"}
            reply = ok(await http.post("/v1/chat/completions", json=body, headers=headers))
            replies.append(reply["choices"][0]["message"]["content"])
    assert replies == ["For the first.", "For the second."]
    assert ["authorization" in headers for headers in model.headers] == [False, False]
