from tests.support.sessions import ok, problem
from tests.support.steps import chat, delete, ids, said
from tests.support.upstream import call


async def test_flags_are_inherited_and_stay_on_their_branch(session):
    first, second = await chat(session, 2)
    await session.record("side", "branch", parent_id=first["id"])
    flags = ok(await session.post("/ignore", turn_ids=[first["id"]]))
    assert flags["ignored_turn_ids"] == [first["id"]]
    last = await session.record("later", "on")
    assert await said(session) == ["side", "branch", "later", "on"]
    assert [turn["ignored"] for turn in await session.turns()] == [True, False, False]
    problem(await session.post("/ignore", turn_ids=[second["id"]]), 409, "turn_not_on_branch")

    ok(await session.post("/head", turn_id=second["id"]))
    assert await said(session) == ["q1", "a1", "q2", "a2"]

    ok(await session.post("/head", turn_id=last["id"]))
    assert ok(await session.post("/unignore", turn_ids=[first["id"]]))["ignored_turn_ids"] == []
    assert await said(session) == ["q1", "a1", "side", "branch", "later", "on"]


async def test_flags_outlive_the_head_that_they_were_set_on(session):
    first, _, third = await chat(session, 3)
    ok(await session.post("/ignore", turn_ids=[first["id"]]))
    ok(await delete(session, third))
    assert await said(session) == ["q2", "a2"]


async def test_an_ignored_call_leaves_no_stray_result(session):
    lookup = call("look_up", order=7)
    asked = await session.record("Where is order 7?", {"role": "assistant", "tool_calls": [lookup]})
    result = {"role": "tool", "tool_call_id": lookup["id"], "content": "in Hamburg"}
    await session.record(result, "It is on its way.")

    async def roles():
        return [message["role"] for message in (await session.context(input="Thanks"))["messages"]]

    ok(await session.post("/ignore", turn_ids=[asked["id"]]))
    assert await roles() == ["user", "assistant", "user"]
    ok(await session.post("/unignore", turn_ids=[asked["id"]]))
    assert await roles() == ["user", "assistant", "tool", "assistant", "user"]


async def test_an_agent_manages_its_context_during_its_turn(session, http):
    names = [tool["function"]["name"] for tool in ok(await http.get("/api/tools"))["items"]]
    assert names == ["list_context", "ignore_context", "unignore_context", "search_context", "read_context"]
    long = await session.record(
        "Read   the\nlog " + "x" * 5000, {"role": "assistant", "tool_calls": [call("cat")]}
    )
    short, _ = await chat(session, 2)
    opened = await session.open("Tidy up", parent_id=short["id"])

    ok(await session.post("/tools/ignore_context", turn_ids=[long["id"]]))
    listed = ok(await session.post("/tools/list_context"))["items"]
    assert [(item["id"], item["ignored"]) for item in listed] == [(long["id"], True), (short["id"], False)]
    assert listed[0]["label"] == f"user: Read the log {'x' * 47}… → assistant: cat({{}})"

    ok(await session.complete(opened, "Done"))
    assert await said(session) == ["q1", "a1", "Tidy up", "Done"]
    ok(await session.post("/tools/unignore_context", turn_ids=[long["id"]]))
    assert len(await session.messages()) == 6


async def test_a_listing_pages_back_from_the_newest_turn(session):
    turns = await chat(session, 3)
    newest = ok(await session.post("/tools/list_context", limit=2))
    oldest = ok(await session.post("/tools/list_context", limit=2, after=newest["next"]))
    assert ids(oldest["items"] + newest["items"]) == ids(turns) and oldest["next"] is None


async def test_a_bad_call_is_explained(session):
    await chat(session, 1)
    problem(await session.post("/tools/rm_rf"), 404, "tool_not_found")
    assert (
        "turn_ids" in problem(await session.post("/tools/ignore_context"), 422, "invalid_request")["detail"]
    )
    problem(await session.request("POST", "/tools/list_context", [1]), 422, "invalid_request")
