from app.storage.repositories.api_keys import create_key
from tests.mcp.test_tools import connected, result_of
from tests.support.sessions import SessionClient, ok, problem


async def test_mcp_serves_its_keys_tenant_behind_a_proxy(site):
    async def behind_proxy(tenant):
        http = site.client(await create_key(site.database, tenant), peer="203.0.113.9", Host="chat.example")
        return SessionClient(http, "mcp")

    ours, theirs = await behind_proxy("acme"), await behind_proxy("globex")
    await ours.record("Hello", "Hi.")
    for session, count in ((ours, 1), (theirs, 0)):
        async with connected(session) as client:
            assert len((await result_of(client, "list_context"))["items"]) == count


async def test_a_user_id_means_nothing_in_another_tenant(site):
    ours, theirs, stranger = [SessionClient(await site.tenant(), "ann") for _ in range(3)]
    for session in (ours, theirs):
        await session.record("Hello", "Hi.", key="k", user_id="ann")
    problem(await stranger.http.get("/api/users/ann/export"), 404, "user_not_found")
    problem(await stranger.http.delete("/api/users/ann"), 404, "user_not_found")
    assert ok(await ours.http.delete("/api/users/ann"))["erased_turns"] == 1
    assert len((await theirs.http.get("/api/users/ann/export")).text.splitlines()) == 1
    await stranger.record("Hello", "Hi.", key="k", user_id="ann")
