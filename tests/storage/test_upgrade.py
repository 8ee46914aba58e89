"""What the released version wrote opens whole in this one."""

import asyncio

import httpx2

from app import server
from app.settings import Settings
from app.storage.migrate import migrate
from tests.context.samples import filler
from tests.support.chats import Chat
from tests.support.released import released_api
from tests.support.servers import run_sql
from tests.support.sessions import SessionClient, eventually, http_client, ok, problem
from tests.support.steps import export, picture, said, upload

REPLY = "Your parcel left the Hamburg depot this morning and arrives on Friday."
SESSIONS = ("tree", "long", "forgotten", "erased", "empty")


async def write_with_the_release(http):
    tree, long, forgotten, erased, empty = (SessionClient(http, name) for name in SESSIONS)
    first = await tree.record([picture("cat")], REPLY, key="first")
    await tree.record("By air?", "By road.")
    noise = await tree.record("Nice weather.", "It is.", parent_id=first["id"])
    ok(await tree.post("/ignore", key="ignore", turn_ids=[noise["id"]]))
    for n in range(8):
        await long.record(filler(2 * n), filler(2 * n + 1))
    for session in (forgotten, erased):
        await session.record("My PIN is 4321.", "Noted.", key="secret")
    ok(await forgotten.post("/forget"))
    await forgotten.record("Hello again.", "Hello.")
    ok(await erased.request("DELETE"))
    await empty.set_policy(max_images=1)

    job = ok(await http.post("/api/admin/cleanup", json={"retention_days": 0}), 202)

    async def is_cleaned_up():
        return ok(await http.get(f"/api/admin/jobs/{job['id']}"))["status"] == "COMPLETED"

    await eventually(is_cleaned_up)
    await eventually(lambda: has_summary(long))
    for question in ("Where is it?", "Can I return it?"):
        await SessionClient(http, "echoing").record(question, REPLY, cost_cents=1)
    return await tree.open("And my invoice?", lease_seconds=600)


async def has_summary(session):
    return (await session.state())["summary"]


async def everything_in(http):
    seen = {}
    for name in SESSIONS:
        session = SessionClient(http, name)
        state = await session.state()
        seen[name] = {
            "state": {key: value for key, value in state.items() if key != "pending_jobs"},
            "tree": await session.turns(branch="all"),
            "branch": await session.turns(),
            "messages": await session.messages(),
        }
    return seen


def as_far_as(released, present):
    """The present value without the fields that were added since."""
    if isinstance(released, dict) and isinstance(present, dict):
        return {key: as_far_as(value, present[key]) for key, value in released.items()}
    if isinstance(released, list) and len(released) == len(present):
        return list(map(as_far_as, released, present))
    return present


async def test_a_released_database_and_export_open_whole(servers, monkeypatch):
    api = released_api(servers)
    env, url = api.env, api.env["ANTIECHO_DATABASE_URL"]
    worker = servers.worker(env)
    async with http_client(api.wait_ready().url) as http:
        open_turn = await write_with_the_release(http)
        before, exported = await everything_in(http), await export(SessionClient(http, "tree"))
    api.kill()
    worker.kill()
    assert run_sql(url, "SELECT version_num FROM alembic_version") == "0002"
    assert before["long"]["state"]["archived"]

    await asyncio.to_thread(migrate, url)
    settings = Settings(database_url=url, redis_url=env["ANTIECHO_REDIS_URL"], _env_file=None)
    monkeypatch.setattr(server, "configure_logging", lambda _: None)
    monkeypatch.setattr(server, "load_settings", lambda: settings)
    app = server.create_app()
    try:
        async with http_client("http://localhost:8000", transport=httpx2.ASGITransport(app)) as http:
            assert as_far_as(before, await everything_in(http)) == before
            await check_what_is_filled_in(http)
            await go_on_with(http, before, open_turn, exported)
            await Chat(app.state.services, SessionClient(http, "long").ref).work("summarize")
    finally:
        await app.state.services.close()


async def check_what_is_filled_in(http):
    listed = ok(await http.get("/api/sessions?has_echo=true&sort=echoes"))["items"]
    assert [each["session_id"] for each in listed if each["session_id"] in (*SESSIONS, "echoing")] == [
        "echoing"
    ]
    (event,) = await SessionClient(http, "echoing").events()
    assert (event["session_id"], event["kind"], event["action"]) == ("echoing", "exact", "flagged")
    days = ok(await http.get("/api/stats"))["items"]
    assert sum(day["echoes"].get("exact", 0) for day in days) == len(
        ok(await http.get("/api/events?kind=exact"))["items"]
    )
    assert sum(day["cost_cents"] for day in days) == 2


async def go_on_with(http, before, open_turn, exported):
    tree, long, forgotten, erased, empty = (SessionClient(http, name) for name in SESSIONS)
    (thread,) = ok(await tree.get("/threads"))["items"]
    assert (thread["name"], thread["turn_count"], thread["head_id"]) == (None, 4, open_turn["parent_id"])
    assert (await tree.record([picture("cat")], REPLY, key="first"))["turn_number"] == 1
    replayed = await tree.post("/ignore", key="ignore", turn_ids=[open_turn["parent_id"]])
    assert replayed.headers["Idempotent-Replayed"] == "true"
    problem(await tree.submit(input="Me too.", on_busy="reject"), 409, "session_busy")
    assert ok(await tree.complete(open_turn, REPLY))["echo"]["kind"] == "exact"

    resent = [*before["long"]["messages"], {"role": "user", "content": "One more."}]
    added = await long.record(resent, "Done.", history="full")
    assert (added["input"], added["parent_id"]) == (resent[-1:], before["long"]["state"]["head_id"])

    ok(await forgotten.post("/forget/undo"))
    assert await said(forgotten) == ["My PIN is 4321.", "Noted.", "Hello again.", "Hello."]
    problem(await erased.submit("secret", input="My PIN is 4321.", output="Noted."), 410, "turn_erased")
    assert (await erased.record("Hi.", "Hello."))["turn_number"] == 2

    assert ok(await upload(empty, exported))["turns"] == 4
    assert await empty.messages() == before["tree"]["messages"]
    assert [turn["ignored"] for turn in await empty.turns()] == [False, True]
