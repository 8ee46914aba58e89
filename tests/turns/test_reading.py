from uuid import uuid4

import pytest

from tests.support.sessions import SessionClient, ok, problem


@pytest.mark.parametrize(("order", "numbers"), [("asc", [1, 2, 3, 4]), ("desc", [4, 3, 2, 1])])
async def test_turns_come_in_pages(session, order, numbers):
    for number in range(4):
        await session.record(f"q{number}", f"a{number}")

    first = ok(await session.get("/turns", limit=2, order=order))
    second = ok(await session.get("/turns", limit=2, order=order, after=first["next"]))
    assert [turn["turn_number"] for turn in first["items"] + second["items"]] == numbers
    assert second["next"] is None


@pytest.mark.parametrize("params", [{"limit": 0}, {"limit": 1001}, {"after": "x"}, {"order": "up"}])
async def test_bad_paging_is_named(session, params):
    assert (
        next(iter(params)) in problem(await session.get("/turns", **params), 422, "invalid_request")["detail"]
    )


async def test_the_last_messages_come_oldest_first(session):
    await session.record("a", "b")
    await session.record("c", "d")
    assert [message["content"] for message in await session.messages(last=3)] == ["b", "c", "d"]
    assert await session.messages(last=0) == []

    first = ok(await session.get("/messages", limit=3, order="desc"))
    second = ok(await session.get("/messages", limit=3, order="desc", after=first["next"]))
    assert [message["content"] for message in first["items"] + second["items"]] == ["d", "c", "b", "a"]
    assert second["next"] is None


async def test_sessions_are_found_by_part_of_their_id(http):
    mark = uuid4().hex
    for name in (f"{mark}-50%", f"{mark}-500"):
        await SessionClient(http, name).record("Hi", "Hello")
    found = ok(await http.get("/api/sessions", params={"search": f"{mark.upper()}-50%"}))
    assert [item["session_id"] for item in found["items"]] == [f"{mark}-50%"]
    assert ok(await http.get("/api/totals"))["turns"] >= 2


async def test_another_sessions_turn_is_not_found(session, http):
    await session.record("Hi", "Hello")
    other = await SessionClient(http).open("Hi")
    problem(await session.get(f"/turns/{other['id']}"), 404, "turn_not_found")
    problem(await session.complete(other, "Hello"), 404, "turn_not_found")


async def test_policy_overrides_add_up_and_null_takes_one_back(session):
    assert (await session.set_policy(max_images=2))["turn_count"] == 0
    policy = (await session.set_policy(polling_tools={"status": 9}))["policy"]
    assert (policy["max_images"], policy["polling_tools"]) == (2, {"status": 9})
    assert (await session.set_policy(max_images=None))["policy"]["max_images"] == 5


@pytest.mark.parametrize(
    "policy", [{"max_imagez": 2}, {"max_imagez": None}, {"max_images": -1}, {"compact": 1}]
)
async def test_a_bad_policy_is_named_and_creates_nothing(session, policy):
    response = await session.request("PATCH", body={"policy": policy})
    assert next(iter(policy)) in problem(response, 422, "invalid_request")["detail"]
    problem(await session.get(), 404, "session_not_found")


async def test_a_key_replays_any_other_write(session):
    body = {"policy": {"max_images": 2}}
    ok(await session.request("PATCH", body=body, key="k"))
    await session.set_policy(max_images=3)

    replay = await session.request("PATCH", body=body, key="k")
    assert (replay.headers["idempotent-replayed"], ok(replay)["policy"]["max_images"]) == ("true", 3)
    problem(await session.submit("k", input="Hi", output="Hello"), 422, "idempotency_key_reused")
