import asyncio

import pytest

from tests.support.sessions import ok, problem

BRIEF = 0.01


async def lapsed_turn(session, *arguments, **options):
    turn = await session.open(*arguments, lease_seconds=BRIEF, **options)
    await asyncio.sleep(2 * BRIEF)
    return turn


async def test_only_a_completed_turn_moves_the_head(session):
    turn = await session.open("Hi")
    assert (turn["status"], turn["output"], turn["echo"]) == ("PROCESSING", [], None)
    assert (await session.state())["head_id"] is None
    assert "lease_id" not in ok(await session.get(f"/turns/{turn['id']}"))

    done = ok(await session.complete(turn, "Hello"))
    assert (done["status"], done["turn_number"]) == ("COMPLETED", 1)
    assert done["processing_time_ms"] >= 0
    assert (await session.state())["head_id"] == turn["id"]


async def test_a_turn_whose_lease_ran_out_shows_as_failed_until_its_holder_returns(session):
    turn = await lapsed_turn(session, "Hi")
    shown = ok(await session.get(f"/turns/{turn['id']}"))
    assert (shown["status"], shown["fail_reason"]) == ("FAILED", "lease_expired")
    assert [each["status"] for each in await session.turns(branch="all")] == ["FAILED"]
    done = ok(await session.complete(turn, "Hello"))
    assert (done["status"], done["fail_reason"]) == ("COMPLETED", None)


async def test_completing_again_replays_and_another_output_is_refused(session):
    turn = await session.open("Hi", "k")
    done = ok(await session.complete(turn, "Hello"))

    again = await session.complete(turn, "Hello")
    assert (ok(again), again.headers["idempotent-replayed"]) == (done, "true")
    problem(await session.complete(turn, "Bye"), 409, "turn_already_completed")
    assert await session.open("Hi", "k") == done


async def test_an_open_turn_is_replayed_only_to_its_holder(session):
    turn = await session.open("Hi", "k", lease_id="mine", context={"system": "Be brief."})
    assert [message["content"] for message in turn["context"]["messages"]] == ["Be brief.", "Hi"]

    assert await session.open("Hi", "k", lease_id="mine", context={"system": "Be brief."}) == turn
    for other in ({}, {"lease_id": "theirs"}):
        response = await session.submit("k", input="Hi", **other)
        problem(response, 409, "turn_in_progress")
        assert response.headers["retry-after"]
    problem(await session.complete(turn | {"lease_id": "theirs"}, "Hello"), 409, "lease_lost")


async def test_a_failed_turn_opens_again_at_todays_head(session):
    turn = await session.open("Hi", "k", model="gpt-4o")
    failed = ok(
        await session.post(
            f"/turns/{turn['id']}/fail", lease_id=turn["lease_id"], reason="timeout", cost_cents=1
        )
    )
    assert (failed["status"], failed["fail_reason"]) == ("FAILED", "timeout")
    problem(await session.complete(turn, "Late"), 409, "lease_lost")
    between = await session.record("Other", "words")
    assert [message["content"] for message in (await session.context())["messages"]] == ["Other", "words"]

    again = await session.open("Hi", "k", model="gpt-4o")
    assert (again["id"], again["turn_number"], again["parent_id"]) == (turn["id"], 1, between["id"])
    done = ok(await session.complete(again, "Hello", usage={"prompt_tokens": 4000}))
    assert done["cost_cents"] == pytest.approx(2)
    assert [turn["turn_number"] for turn in await session.turns()] == [2, 1]


async def test_a_lease_that_ran_out_completes_until_another_write(session):
    ok(await session.complete(await lapsed_turn(session, "One"), "Late but in time"))

    second = await lapsed_turn(session, "Two")
    await session.record("Three", "Here", on_busy="reject")
    problem(await session.complete(second, "Too late"), 409, "lease_lost")
    assert [turn["status"] for turn in await session.turns(branch="all")] == [
        "COMPLETED",
        "FAILED",
        "COMPLETED",
    ]


async def test_a_holder_that_outlived_its_lease_cannot_overwrite_its_successor(session):
    old = await lapsed_turn(session, "Hi", "k")
    new = await session.open("Hi", "k")
    assert new["id"] == old["id"]

    for action in ("heartbeat", "fail"):
        problem(
            await session.post(f"/turns/{old['id']}/{action}", lease_id=old["lease_id"]), 409, "lease_lost"
        )
    problem(await session.complete(old, "Stale"), 409, "lease_lost")
    ok(await session.complete(new, "Fresh"))
    problem(await session.complete(old, "Stale"), 409, "lease_lost")
    assert (await session.messages())[-1]["content"] == "Fresh"


async def test_a_heartbeat_moves_the_end_of_the_lease(session):
    turn = await session.open("Hi")
    renewed = ok(await session.post(f"/turns/{turn['id']}/heartbeat", lease_id=turn["lease_id"]))
    assert renewed["lease_expires_at"] > turn["lease_expires_at"]


async def test_a_budget_that_is_too_small_opens_nothing(session):
    response = await session.submit("k", input="Hi", context={"max_tokens": 10, "system": "word " * 100})
    assert problem(response, 422, "budget_too_small")["required_tokens"] > 100
    problem(await session.get(), 404, "session_not_found")


async def test_context_defaults_to_the_open_turns_input(session):
    await session.record("One", "Two")
    await session.open("Three")
    assert [message["content"] for message in (await session.context())["messages"]] == [
        "One",
        "Two",
        "Three",
    ]
