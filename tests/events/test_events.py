"""Events of the native routes, and what becomes of their drafts."""

import asyncio
import json
from uuid import uuid4

import pytest

from tests.support.sessions import ok, problem
from tests.support.steps import archive, delete, erase, expire_forgets, export, tables_holding, upload

REPLY = "Please restart your router and wait two minutes before you try again."
FRESH = "I will send a technician."


def said_in(event):
    return [draft[0]["content"] for draft in event["drafts"]]


async def rejected_whole(session, draft, key=None):
    response = await session.submit(key, input="Still down.", output=draft, on_echo="reject")
    return problem(response, 422, "echo_rejected")["echo"]


async def rejected_in_turn(session, draft):
    turn = await session.open("Still down.")
    echo = problem(await session.complete(turn, draft, on_echo="reject"), 422, "echo_rejected")["echo"]
    ok(await session.complete(turn, FRESH, earlier_echoes=[echo]))


async def test_a_flagged_echo_is_one_event_and_a_healthy_turn_none(session):
    await session.record("My line is down.", REPLY)
    assert await session.events() == []
    turn, *_ = await asyncio.gather(*(session.record("Still down.", REPLY, "k") for _ in range(4)))
    [event] = await session.events()
    assert (event["action"], event["turn_id"], event["drafts"]) == ("flagged", turn["id"], [])
    assert event["reason"] == turn["echo"]["reason"]


async def test_a_rejected_turn_is_one_event_however_it_is_retried(session):
    await session.record("My line is down.", REPLY)
    echo, *_ = await asyncio.gather(*(rejected_whole(session, REPLY, "k") for _ in range(4)))
    [event] = await session.events()
    assert (event["action"], event["turn_id"], said_in(event)) == ("rejected", None, [REPLY])
    state = await session.state()
    assert (state["turn_count"], state["totals"]["echoes"], state["has_echo"]) == (1, 1, True)

    turn = await session.record("Still down.", FRESH, "k", earlier_echoes=[echo])
    [later] = await session.events()
    assert later == event | {"action": "regenerated", "turn_id": turn["id"]}


async def test_the_drafts_of_an_open_turn_gather_in_one_event(session):
    await session.record("My line is down.", REPLY)
    turn, echoes = await session.open("Still down."), []
    for _ in range(3):
        for _retry in range(2):
            response = await session.complete(turn, REPLY, on_echo="reject", earlier_echoes=echoes)
        echoes.append(problem(response, 422, "echo_rejected")["echo"])
    [event] = await session.events()
    assert (event["action"], said_in(event)) == ("rejected", [REPLY] * 3)

    ok(await session.complete(turn, REPLY, earlier_echoes=echoes))
    [event] = await session.events()
    assert (event["action"], said_in(event)) == ("flagged", [REPLY] * 2)
    assert (await session.state())["totals"]["echoes"] == 1


@pytest.mark.parametrize("reject", [rejected_whole, rejected_in_turn])
@pytest.mark.parametrize("end", ["forget", "erase", "delete"])
async def test_drafts_are_hidden_and_erased_like_any_text(session, services, sql, reject, end):
    secret = uuid4().hex
    await session.record("My line is down.", f"{REPLY} Ticket {secret}.")
    draft = f"{REPLY} Ticket {secret}.\n"
    await reject(session, draft)
    await archive(services, session)
    ok(await session.post("/forget"))
    assert said_in((await session.events())[0]) == []
    ok(await session.post("/forget/undo"))
    assert said_in((await session.events())[0]) == [draft]

    if end == "forget":
        ok(await session.post("/forget"))
        await expire_forgets(services, session)
    elif end == "erase":
        await erase(session)
    else:
        for turn in await session.turns():
            ok(await delete(session, turn))
    assert said_in((await session.events())[0]) == []
    assert not await tables_holding(sql, secret)


async def test_a_rejected_first_turn_goes_with_a_forget(session, sql):
    secret = uuid4().hex
    await rejected_whole(session, f"Your ticket {secret} is with our team now. " * 12)
    assert secret in said_in((await session.events())[0])[0]
    ok(await session.post("/forget"))
    assert not await tables_holding(sql, secret)


async def test_drafts_travel_with_an_export(session, other):
    await session.record("My line is down.", REPLY)
    await rejected_in_turn(session, REPLY.upper())
    ok(await upload(other, await export(session)))
    header, _, turn = map(json.loads, (await export(other)).splitlines())
    assert (header["version"], said_in(turn)) == (2, [REPLY.upper()])
    assert await other.events() == []
