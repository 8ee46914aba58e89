from uuid import uuid4

from tests.support.sessions import ok, problem
from tests.support.steps import archive, chat, delete, ids, picture, said


async def test_the_head_picks_the_branch(session):
    first, second = await chat(session, 2)
    await session.record("other", "way", parent_id=first["id"])
    assert await said(session) == ["q1", "a1", "other", "way"]

    assert ok(await session.post("/head", turn_id=second["id"]))["head_id"] == second["id"]
    assert await said(session) == ["q1", "a1", "q2", "a2"]

    ok(await session.post("/head", turn_id="root"))
    assert await said(session) == []
    assert (await session.record("fresh", "start"))["parent_id"] is None


async def test_pop_takes_back_one_message_at_a_time(session):
    await session.record("q1", "a1")
    await session.record(picture("cat"), "a cat")
    popped = [ok(await session.post("/pop")) for _ in range(3)]
    assert popped == [
        {"role": "assistant", "content": "a cat"},
        picture("cat"),
        {"role": "assistant", "content": "a1"},
    ]
    assert await said(session) == ["q1"]
    assert (await session.state())["turn_count"] == 1
    assert ok(await session.post("/pop"))["content"] == "q1"
    assert ok(await session.post("/pop")) is None


async def test_a_retried_pop_takes_nothing_more(session):
    await chat(session, 1)
    first, again = [await session.post("/pop", key="k") for _ in range(2)]
    assert ok(first) == ok(again) and again.headers["idempotent-replayed"] == "true"
    assert await said(session) == ["q1"]


async def test_a_popped_reply_may_be_given_again(session):
    reply = "Your parcel left the Hamburg depot this morning and arrives on Friday."
    await session.record("Where is it?", reply)
    ok(await session.post("/pop"))
    assert not (await session.record([], reply))["echo"]["is_echo"]


async def test_pop_leaves_other_branches_whole(session, services):
    first, second = await chat(session, 2)
    await archive(services, session)
    ok(await session.post("/head", turn_id=first["id"]))
    opened = await session.open("next")
    assert ok(await session.post("/pop"))["content"] == "a1"
    ok(await session.complete(opened, "done"))
    assert await said(session) == ["q1", "next", "done"]
    ok(await session.post("/head", turn_id=second["id"]))
    assert await said(session) == ["q1", "a1", "q2", "a2"]


async def test_a_deleted_turns_children_join_its_parent(session):
    first, second, third = await chat(session, 3)
    side = await session.record("side", "branch", parent_id=second["id"])
    assert ok(await delete(session, second))["success"]
    parents = {turn["id"]: turn["parent_id"] for turn in await session.turns(branch="all")}
    assert parents == {first["id"]: None, third["id"]: first["id"], side["id"]: first["id"]}
    problem(await session.get(f"/turns/{second['id']}"), 410, "turn_erased")
    assert (await session.record("q", "a"))["turn_number"] == 5


async def test_an_open_turn_outlives_its_parent(session):
    first, second = await chat(session, 2)
    opened = await session.open("q3")
    ok(await delete(session, second))
    assert ok(await session.complete(opened, "a3"))["parent_id"] == first["id"]
    assert await said(session) == ["q1", "a1", "q3", "a3"]


async def test_ids_that_are_not_this_sessions_change_nothing(session, other):
    (own,) = await chat(session, 1)
    (foreign,) = await chat(other, 1)
    before = await session.turns(), await other.turns()
    for turn_id in (foreign["id"], str(uuid4())):
        problem(await session.post("/head", turn_id=turn_id), 404, "turn_not_found")
        problem(await delete(session, {"id": turn_id}), 404, "turn_not_found")
        for path in ("/ignore", "/unignore", "/tools/ignore_context"):
            problem(await session.post(path, turn_ids=[own["id"], turn_id]), 404, "turn_not_found")
    problem(await session.post("/ignore", turn_ids=["seven"]), 422, "invalid_request")
    problem(await session.post("/forget", keep_last=-1), 422, "invalid_request")
    problem(await session.post("/forget/undo"), 409, "nothing_to_undo")
    assert (await session.turns(), await other.turns()) == before


async def test_only_a_completed_turn_can_be_the_head(session):
    turns = await chat(session, 1)
    opened = await session.open("q2")
    problem(await session.post("/head", turn_id=opened["id"]), 409, "turn_not_completed")
    assert ids(await session.turns()) == ids(turns)


async def test_an_unknown_session_is_not_created(session):
    for path in ("/pop", "/forget", "/forget/undo"):
        problem(await session.post(path), 404, "session_not_found")
    body = problem(await session.request("DELETE"), 404, "session_not_found")
    assert body["success"] is False and body["error"]
    problem(await session.get("/export"), 404, "session_not_found")
