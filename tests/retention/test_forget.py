from tests.support.sessions import eventually, ok, problem
from tests.support.steps import chat, conversation_id, end_undo_window, erase, ids, said


async def test_undo_shows_the_turns_again_in_place(session):
    first, _, third = await chat(session, 3)
    await session.record("side", "branch", parent_id=first["id"])
    ok(await session.post("/head", turn_id=third["id"]))
    before = await session.turns(branch="all")

    forgotten = ok(await session.post("/forget", keep_last=1))
    state = await session.state()
    assert (forgotten["forgotten_turns"], state["turn_count"]) == (3, 1)
    assert forgotten["undo_until"] == state["undo_until"] is not None
    assert ids(await session.turns(branch="all")) == [third["id"]]
    later = await session.record("later", "on")

    assert ok(await session.post("/forget/undo"))["restored_turns"] == 3
    assert await session.turns(branch="all") == [*before, later]
    problem(await session.post("/forget/undo"), 409, "nothing_to_undo")


async def test_forgets_are_undone_newest_first_and_an_empty_one_is_no_step(session):
    await chat(session, 1)
    ok(await session.post("/forget"))
    await chat(session, 1, start=2)
    assert [ok(await session.post("/forget"))["forgotten_turns"] for _ in range(2)] == [1, 0]
    ok(await session.post("/forget/undo"))
    assert await said(session) == ["q2", "a2"]
    ok(await session.post("/forget/undo"))
    assert await said(session) == ["q1", "a1", "q2", "a2"]


async def test_late_retries_bring_nothing_back(session):
    await session.record("q1", "a1", key="turn")
    await chat(session, 1, start=2)
    ok(await session.post("/pop", key="pop"))
    forgotten = ok(await session.post("/forget", key="forget"))
    await chat(session, 1, start=3)

    problem(await session.submit("turn", input="q1", output="a1"), 410, "turn_erased")
    problem(await session.post("/pop", key="pop"), 410, "turn_erased")
    assert ok(await session.post("/forget", key="forget")) == forgotten
    assert await said(session) == ["q3", "a3"]


async def test_forget_ends_an_open_turn_for_good(session):
    await chat(session, 1)
    opened = await session.open("q2", key="open")
    ok(await session.post("/forget", keep_last=5))
    problem(await session.complete(opened, "a2"), 410, "turn_erased")
    await chat(session, 1, start=3, on_busy="reject")

    ok(await session.post("/forget/undo"))
    problem(await session.complete(opened, "a2"), 409, "lease_lost")
    assert (await session.open("q2", key="open"))["id"] == opened["id"]


async def test_the_sweep_erases_a_forget_after_its_window(session, services, sql):
    *_, kept = await chat(session, 3)
    ok(await session.post("/forget", keep_last=1))
    await end_undo_window(services, session)
    problem(await session.post("/forget/undo"), 410, "turn_erased")
    own = await conversation_id(services, session)

    async def one_row_left():
        return await sql.fetchval(
            "SELECT count(*) = 1 FROM conversation_turns WHERE conversation_id = $1", own
        )

    await eventually(one_row_left)
    assert await session.turns() == [kept | {"parent_id": None}]
    problem(await session.post("/forget/undo"), 410, "turn_erased")


async def test_resent_messages_are_known_until_undo(session, services, sql):
    await chat(session, 2)
    count = "SELECT count(*) FROM forgotten_messages WHERE conversation_id = $1"
    own = await conversation_id(services, session)
    ok(await session.post("/forget"))
    assert await sql.fetchval(count, own) == 4
    ok(await session.post("/forget/undo"))
    assert await sql.fetchval(count, own) == 0
    await erase(session)
    assert await sql.fetchval(count, own) == 4
