"""The test process records a run of turns, and so forecasts its session. `session` is another process."""

from datetime import timedelta
from uuid import uuid4

import pytest

from app.turns import forecasts
from app.turns.errors import IdempotencyKeyReused, SessionBusy
from app.turns.requests import TurnRequest
from tests.support.sessions import ok

REPLY = "Your order left the warehouse this morning and should arrive on Friday."


class Run:
    def __init__(self, services, ref):
        self.services, self.ref = services, ref
        self.reads = 0

    async def submit(self, key=None, **fields):
        request = TurnRequest(**{"input": "next", "output": uuid4().hex} | fields)
        return await self.services.recorder.submit(self.ref, key or uuid4().hex, request)

    async def record(self, key=None, **fields):
        return await (await self.submit(key, **fields)).to_json(self.services.history)


@pytest.fixture
async def run(services, session, monkeypatch):
    run, read = Run(services, session.ref), services.history.session

    async def counted_read(*arguments, **options):
        run.reads += 1
        return await read(*arguments, **options)

    monkeypatch.setattr(services.history, "session", counted_read)
    await run.record("first", input="Where is it?", output=REPLY)
    await run.record()
    await run.record()
    run.reads = 0
    return run


async def test_a_run_of_turns_is_stored_without_reading_the_session(run, session):
    answers = [await run.record() for _ in range(3)] + [await run.record(output=REPLY)]

    turns = await session.turns()
    assert run.reads == 0
    assert answers == turns[3:]
    assert [turn["turn_number"] for turn in turns] == [1, 2, 3, 4, 5, 6, 7]
    assert [turn["parent_id"] for turn in turns[1:]] == [turn["id"] for turn in turns[:-1]]
    assert [turn["created_at"] for turn in turns] == sorted(turn["created_at"] for turn in turns)
    assert answers[-1]["echo"]["matched_turn_id"] == turns[0]["id"]


async def test_a_retry_is_replayed_and_no_echo_of_its_twin(run, session):
    result = await run.submit("first", input="Where is it?", output=REPLY)

    assert result.replayed
    assert result.body.echo_kind is None
    state = await session.state()
    assert (state["turn_count"], state["totals"]["echoes"]) == (3, 0)


async def test_a_retry_of_the_last_turn_needs_no_lock_and_does_not_end_the_run(run):
    await run.record("last", output="Done.")
    async with run.services.locks.hold(run.ref):
        assert (await run.submit("last", output="Done.")).replayed
    await run.record()
    assert run.reads == 1


async def test_a_reused_key_is_refused(run):
    with pytest.raises(IdempotencyKeyReused):
        await run.submit("first")


async def test_a_turn_follows_one_that_another_process_stored(run, session):
    other = await session.record("between", "The invoice was sent to your office in Lima yesterday.")
    turn = await run.record(output="The invoice was sent to your office in Lima yesterday.")
    assert turn["parent_id"] == turn["echo"]["matched_turn_id"] == other["id"]


async def test_processes_that_take_turns_waste_one_forecast_only(run, session, monkeypatch):
    judge, judged = run.services.echoes.judge, []

    async def counted_judge(*arguments):
        judged.append(arguments)
        return await judge(*arguments)

    monkeypatch.setattr(run.services.echoes, "judge", counted_judge)
    for number in range(4):
        await session.record("between", f"a{number}")
        await run.record()
    assert len(judged) == 4 + 1


@pytest.mark.parametrize("change", ["ignore", "forget", "erase", "policy"])
async def test_a_reply_that_was_hidden_meanwhile_is_not_matched(run, session, change):
    if change == "ignore":
        ok(await session.post("/ignore", turn_ids=[(await session.turns())[0]["id"]]))
    elif change == "forget":
        ok(await session.post("/forget"))
    elif change == "erase":
        ok(await session.request("DELETE"))
    else:
        await session.set_policy(echo_window_seconds=0)
    for _ in range(4):
        await run.record()
    assert not (await run.record(output=REPLY))["echo"]["is_echo"]


async def test_an_open_turn_still_makes_the_session_busy(run, session):
    await session.open("thinking")
    with pytest.raises(SessionBusy):
        await run.submit(on_busy="reject")


async def test_a_waiter_is_not_overtaken(run, session, sql):
    await sql.execute(
        "INSERT INTO waiters (conversation_id, expires_at)"
        " SELECT id, now() + interval '1 min' FROM conversations WHERE session_id = $1",
        session.id,
    )
    with pytest.raises(SessionBusy):
        await run.submit(on_busy="reject")


async def test_another_head_under_the_same_version_is_noticed(run, session, sql):
    """As after a backup is restored."""
    other = await session.record("between", "a")
    await sql.execute("UPDATE conversations SET version = version - 1 WHERE session_id = $1", session.id)
    assert (await run.record())["parent_id"] == other["id"]


@pytest.mark.parametrize("jump", [-3600, 3600])
async def test_a_jump_of_the_local_clock_reaches_no_turn(run, sql, monkeypatch, jump):
    clock = forecasts.time
    monkeypatch.setattr(forecasts, "time", lambda: clock() + jump)
    row = (await run.submit()).row
    assert abs(row.created_at - await sql.fetchval("SELECT now()")) < timedelta(minutes=5)


async def test_a_turn_with_an_image_is_stored_once(run, session):
    message = {
        "role": "user",
        "content": [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AA"}}],
    }
    first = await run.record("picture", input=[message], output="A dot.")
    for _ in range(3):
        await run.record()

    assert await run.record("picture", input=[message], output="A dot.") == first
    assert first["input"] == [message]
    assert (await session.state())["turn_count"] == 7
