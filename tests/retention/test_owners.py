from tests.support.sessions import ok, problem

TOOL_RESULT = {"role": "tool", "tool_call_id": "c1", "content": "42"}


async def owner(services, session):
    stored = await services.history.session(session.ref)
    return "shared" if stored.is_shared else stored.owner_id


async def test_a_session_is_one_users_until_another_speaks(services, session):
    await session.record([], "Welcome.")
    assert await owner(services, session) is None
    turn = await session.record("Hello", "Hi.", user_id="ann")
    await session.record([TOOL_RESULT], "It is 42.")
    assert (turn["user_id"], await owner(services, session)) == ("ann", "ann")

    for stranger in ("bob", None):
        theirs = await session.record("And me?", "You too.", user_id=stranger)
        assert await owner(services, session) == "shared"
        assert (await session.state())["user_ids"] == ["ann", *filter(None, [stranger])]
        ok(await session.request("DELETE", f"/turns/{theirs['id']}"))
        assert await owner(services, session) == "ann"


async def test_a_key_stands_for_one_user(session):
    await session.record("Hello", "Hi.", key="k", user_id="ann")
    again = await session.submit("k", input="Hello", output="Hi.", user_id="bob")
    problem(again, 422, "idempotency_key_reused")


async def test_users_travel_with_an_export(services, session, other):
    await session.record("Hello", "Hi.", user_id="ann")
    ok(await other.http.post(f"{other.path}/import", content=(await session.get("/export")).content))
    assert [turn["user_id"] for turn in await other.turns()] == ["ann"]
    assert await owner(services, other) == "ann"


async def test_the_gateway_takes_the_user_from_a_header(session):
    for header in ("X-User-Id", "X-OpenWebUI-User-Id"):
        body = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hello"}]}
        ok(
            await session.http.post(
                f"{session.path}/v1/chat/completions", json=body, headers={header: header}
            )
        )
    assert sorted((await session.state())["user_ids"]) == ["X-OpenWebUI-User-Id", "X-User-Id"]
