import asyncio
from contextlib import aclosing
from datetime import UTC, datetime, timedelta

import pytest

from app.local.process import antiecho_command
from app.retention.cleanup import Retention, archive_session, queue_due_work
from app.storage.history import History
from app.turns.reading import visible_messages
from tests.support.servers import clean_env
from tests.support.sessions import SessionClient, eventually, ok, problem
from tests.support.steps import archive, chat, conversation_id, export, picture, said, tables_holding, upload


def days_ago(days):
    return (datetime.now(UTC) - timedelta(days=days)).isoformat()


async def read_afresh(services, session):
    """Past every cache."""
    return await visible_messages(History(services.database, services.settings.policy), session.ref, None)


async def clean_up(http, **body):
    started = await http.post("/api/admin/cleanup", json=body)
    assert started.headers["location"] == f"/api/admin/jobs/{ok(started, 202)['id']}"

    async def finished():
        job = ok(await http.get(started.headers["location"]))
        return job["status"] == "COMPLETED" and job

    return (await eventually(finished))["report"]


@pytest.fixture
async def long_session(session):
    roles = ("user", "assistant")
    lines = [{"role": role, "content": f"Order {n} is on its way."} for n in range(450) for role in roles]
    ok(await upload(session, lines))
    yield session
    ok(await session.request("DELETE"))  # spares the worker


async def test_an_archived_session_reads_replays_and_goes_on(session, services):
    body = {"input": [picture("cat"), {"role": "user", "content": "\x00\ud800\n"}], "output": "A cat."}
    first = await session.record(**body, key="first")
    failed = await session.open("q2", key="second")
    ok(await session.post(f"/turns/{failed['id']}/fail", lease_id=failed["lease_id"]))
    before = await session.turns(branch="all"), await session.messages()

    assert [batch.turns for batch in await archive(services, session)] == [1]
    assert (await session.state())["archived"]
    assert (await session.turns(branch="all"), await read_afresh(services, session)) == before
    assert await session.record(**body, key="first") == first

    ok(await session.complete(await session.open("q2", key="second"), "a2"))
    assert not (await session.state())["archived"]
    assert (await said(session))[-3:] == ["A cat.", "q2", "a2"]


async def test_archiving_resumes_and_is_safe_twice_and_beside_writes(long_session, services):
    session, before = long_session, await long_session.messages()
    own = await conversation_id(services, session)
    async with aclosing(archive_session(services.database, own, Retention(0, 30), dry_run=False)) as batches:
        first = await anext(batches)
    assert not (await session.state())["archived"]
    assert await read_afresh(services, session) == before

    one, two, turns = await asyncio.gather(*(archive(services, session) for _ in range(2)), chat(session, 5))
    batches = [first, *one, *two, *await archive(services, session)]
    assert sum(batch.turns for batch in batches) == 455
    assert sum(batch.bytes_after for batch in batches) < sum(batch.bytes_before for batch in batches) / 2
    written = [message for turn in turns for message in turn["input"] + turn["output"]]
    assert await read_afresh(services, session) == before + written


async def test_a_session_that_wakes_up_is_left_alone(long_session, services, sql):
    own = await conversation_id(services, long_session)
    await sql.execute("UPDATE conversations SET last_turn_at = now() - interval '40 days' WHERE id = $1", own)
    batches = archive_session(services.database, own, Retention(None, 30), dry_run=False)
    await anext(batches)
    await chat(long_session, 1)
    assert [batch async for batch in batches] == []
    assert not (await long_session.state())["archived"]


async def test_each_sessions_policy_decides_unless_days_are_given(http):
    idle, patient, recent = sessions = [SessionClient(http) for _ in range(3)]
    await patient.set_policy(retention_days=90)
    for session, days in ((idle, 40), (patient, 40), (recent, 10)):
        await chat(session, 3, created_at=days_ago(days))

    async def archived():
        return [(await session.state())["archived"] for session in sessions]

    planned = await clean_up(http, dry_run=True)
    assert await archived() == [False, False, False]
    assert await clean_up(http) == planned
    assert (planned["sessions_archived"], planned["turns_archived"]) == (1, 3)
    assert planned["bytes_saved"] == planned["bytes_before"] - planned["bytes_after"] > 0
    assert await archived() == [True, False, False]
    await clean_up(http, retention_days=20)
    assert await archived() == [True, True, False]

    problem(await http.get("/api/admin/jobs/999999"), 404, "job_not_found")
    problem(await http.post("/api/admin/cleanup", json={"retention_days": -1}), 422, "invalid_request")


async def test_a_key_starts_one_cleanup(http):
    async def start(days):
        body = {"retention_days": days, "dry_run": True}
        return await http.post("/api/admin/cleanup", json=body, headers={"Idempotency-Key": "nightly"})

    assert ok(await start(90), 202)["id"] == ok(await start(90), 202)["id"]
    problem(await start(91), 422, "idempotency_key_reused")


async def test_the_sweep_starts_a_cleanup_once_a_day(session, services, sql):
    await chat(session, 1, created_at=days_ago(40))
    await sql.execute("INSERT INTO cleanup_runs (dry_run) VALUES (false)")
    runs = await sql.fetchval("SELECT count(*) FROM cleanup_runs")
    await queue_due_work(services.database)
    assert await sql.fetchval("SELECT count(*) FROM cleanup_runs") == runs

    await sql.execute("UPDATE cleanup_runs SET created_at = created_at - interval '24 h'")

    async def is_archived():
        return (await session.state())["archived"]

    await eventually(is_archived)
    assert await sql.fetchval("SELECT count(*) FROM cleanup_runs") == runs + 1


async def test_the_command_reports_what_it_would_do_and_did(session, database_url, tmp_path):
    await chat(session, 3, created_at=days_ago(4000))
    before = (await export(session)).splitlines()[1:]

    async def run(*options):
        process = await asyncio.create_subprocess_exec(
            *antiecho_command("cleanup", "--retention-days", "3650", *options),
            env=clean_env(ANTIECHO_DATABASE_URL=database_url),
            cwd=tmp_path,
            stdout=asyncio.subprocess.PIPE,
        )
        output, _ = await asyncio.wait_for(process.communicate(), 90)
        assert process.returncode == 0
        return output.decode()

    assert (await run("--dry-run")).startswith("Would archive 1 session (3 turns) from ")
    assert not (await session.state())["archived"]
    assert (await run()).startswith("Archived 1 session (3 turns) from ")
    assert (await session.state())["archived"]
    assert (await export(session)).splitlines()[1:] == before


async def test_cleanup_purges_what_has_been_idle_for_its_days(http, sql):
    due, patient, recent, busy = sessions = [SessionClient(http) for _ in range(4)]
    for session, days in zip(sessions, (3001, 3001, 2999, 3001), strict=True):
        await chat(session, 1, created_at=days_ago(days))
    await busy.open("Still here", created_at=days_ago(3001))
    await patient.set_policy(delete_after_days=3002)
    ok(await http.patch("/api/policy", json={"policy": {"delete_after_days": 3000}}))
    try:
        planned = await clean_up(http, dry_run=True)
        assert await said(due) == ["q1", "a1"]
        assert (await clean_up(http))["sessions_purged"] == planned["sessions_purged"] > 0
    finally:
        ok(await http.patch("/api/policy", json={"policy": {"delete_after_days": None}}))
    assert await tables_holding(sql, due.id) == set()
    for session in (patient, recent, busy):
        assert await said(session) == ["q1", "a1"]
