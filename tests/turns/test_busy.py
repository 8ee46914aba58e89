import asyncio

import httpx2
import pytest

from tests.support.sessions import eventually, ok, problem


async def line_is(session, length):
    async def has_length():
        return len((await session.state())["waiting"]) == length

    await eventually(has_length)


@pytest.mark.parametrize("options", [{"on_busy": "reject"}, {"wait_seconds": 0.05}])
async def test_a_refusal_leaves_the_key_unused(session, options):
    turn = await session.open("First")
    response = await session.submit("k", input="Second", output="b", **options)
    problem(response, 409, "session_busy")
    assert response.headers["retry-after"]

    ok(await session.complete(turn, "a"))
    assert (await session.record("Changed", "c", "k"))["turn_number"] == 2


async def test_waiters_are_served_in_order_across_processes(session, second_http):
    turn = await session.open("0")
    waiting = []
    for number in range(1, 7):
        client = session.via(second_http) if number % 2 else session
        waiting.append(asyncio.create_task(client.record(str(number), "ok")))
        await line_is(session, number)
    assert {entry["status"] for entry in (await session.state())["waiting"]} == {"PENDING"}

    ok(await session.complete(turn, "ok"))
    await asyncio.gather(*waiting)
    assert [turn["input"][0]["content"] for turn in await session.turns()] == list("0123456")
    assert (await session.state())["waiting"] == []


async def test_a_waiter_whose_client_left_opens_nothing(session):
    turn = await session.open("First")
    with pytest.raises(httpx2.TimeoutException):
        await session.request("POST", "/turns", {"input": "Second"}, "k", timeout=0.5)
    await line_is(session, 0)
    ok(await session.complete(turn, "Done"))
    assert (await session.state())["turn_count"] == 1


async def test_an_interrupted_turn_keeps_its_input(session):
    first = await session.open("Book Paris", "k")
    second = await session.open("No, Rome", on_busy="interrupt", context={})

    assert second["parent_id"] == first["id"]
    assert [message["content"] for message in second["context"]["messages"]] == ["Book Paris", "No, Rome"]
    problem(await session.complete(first, "Booked Paris"), 409, "lease_lost")
    cut = await session.open("Book Paris", "k")
    assert (cut["status"], cut["output"], cut["superseded_by"]) == ("COMPLETED", [], second["id"])
    ok(await session.complete(second, "Booked Rome"))
    assert [message["content"] for message in await session.messages()] == [
        "Book Paris",
        "No, Rome",
        "Booked Rome",
    ]


async def test_an_interrupt_may_start_another_branch(session):
    await session.record("a", "one")
    cut = await session.open("b")
    anew = await session.record("c", "three", on_busy="interrupt", parent_id="root")

    assert await session.turns() == [anew]
    assert ok(await session.get(f"/turns/{cut['id']}"))["superseded_by"] == anew["id"]
