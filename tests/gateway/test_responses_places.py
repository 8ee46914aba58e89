"""A Responses request keeps its place through busy threads, retries and erasures."""

import asyncio
import json
from functools import partial
from threading import Event

import pytest

from app.errors import StorageUnavailable
from app.gateway import turn as gateway_turn
from app.gateway.provider_ids import ProviderIds
from app.messages.model import Message
from app.turns import submission
from tests.gateway.chats import assistant, user, was_called
from tests.support.sessions import SessionClient, eventually, ok
from tests.support.upstream import Failure, Reply


async def chained(session, model, text, previous=None, headers=None, **fields):
    fields |= {"previous_response_id": ok(previous)["id"]} if previous else {}
    body = {"model": model.name, "input": text, **fields}
    return await session.http.post(f"{session.path}/v1/responses", json=body, headers=headers)


async def turn_of(session, response):
    return ok(await session.http.get(f"{session.path}/turns/{response.headers['X-Turn-Id']}"))


def before_it_opens(monkeypatch, change):
    open_turn = gateway_turn.GatewayTurn.open

    async def late_open(*arguments, **options):
        monkeypatch.setattr(gateway_turn.GatewayTurn, "open", open_turn)
        ok(await change())
        await open_turn(*arguments, **options)

    monkeypatch.setattr(gateway_turn.GatewayTurn, "open", late_open)


async def test_a_chained_request_waits_for_its_named_thread_and_keeps_its_parent(gateway_http, upstream, sql):
    gate, named = Event(), {"X-Thread-Id": "travel"}
    session = SessionClient(gateway_http)
    model = upstream.model("Hello.", Reply("Rome is warm.", gate=gate), "Oslo is cold.")
    first = await chained(session, model, "Hi", headers=named)
    slow = asyncio.create_task(chained(session, model, "And Rome?", first, named))
    await was_called(model, 2)
    second = asyncio.create_task(chained(session, model, "And Oslo?", first, named))
    await eventually(lambda: sql.fetchval("SELECT count(*) FROM waiters"))
    gate.set()
    turns = [await turn_of(session, await each) for each in (slow, second)]
    assert [turn["parent_id"] for turn in turns] == [first.headers["X-Turn-Id"]] * 2


async def test_the_retry_of_a_request_that_started_a_thread_leaves_the_other_thread_alone(
    gateway_http, upstream
):
    gate, key = Event(), {"Idempotency-Key": "oslo"}
    session = SessionClient(gateway_http)
    model = upstream.model("Hello.", Reply("Rome is warm.", gate=gate), Failure(), "Oslo is cold.")
    first = await chained(session, model, "Hi")
    slow = asyncio.create_task(chained(session, model, "And Rome?", first))
    await was_called(model, 2)
    assert (await chained(session, model, "And Oslo?", first, key)).is_error
    gate.set()
    rome = await turn_of(session, await slow)
    oslo = await turn_of(session, await chained(session, model, "And Oslo?", first, key))
    assert (oslo["status"], oslo["parent_id"]) == ("COMPLETED", None)
    branches = [await session.turns(thread=turn["thread_id"]) for turn in (rome, oslo)]
    assert [[turn["id"] for turn in branch] for branch in branches] == [
        [first.headers["X-Turn-Id"], rome["id"]],
        [oslo["id"]],
    ]


async def test_the_retry_of_a_chained_request_waits_for_its_thread_and_keeps_its_parent(
    gateway_http, upstream, sql
):
    gate, key = Event(), {"Idempotency-Key": "oslo"}
    session = SessionClient(gateway_http)
    model = upstream.model("Hello.", Failure(), Reply("Rome is warm.", gate=gate), "Oslo is cold.")
    first = await chained(session, model, "Hi")
    assert (await chained(session, model, "And Oslo?", first, key)).is_error
    slow = asyncio.create_task(chained(session, model, "And Rome?", first))
    await was_called(model, 3)
    retry = asyncio.create_task(chained(session, model, "And Oslo?", first, key))
    await eventually(lambda: sql.fetchval("SELECT count(*) FROM waiters"))
    gate.set()
    turns = [await turn_of(session, await each) for each in (slow, retry)]
    assert [turn["parent_id"] for turn in turns] == [first.headers["X-Turn-Id"]] * 2


async def test_a_chained_request_is_refused_if_its_place_could_not_be_looked_up(
    own_gateway, upstream, monkeypatch
):
    async def away(*_):
        raise StorageUnavailable("It is away.")

    session, model = SessionClient(await own_gateway()), upstream.model("In the van.", "On Friday.")
    first = ok(await session.post("/v1/responses", model=model.name, input="Where is it?"))
    second = {"model": model.name, "input": "When?", "previous_response_id": first["id"]}
    with monkeypatch.context() as patch:
        patch.setattr(ProviderIds, "find", away)
        ok(await session.post("/v1/responses", **second), 503)
    ok(await session.post("/v1/responses", **second))
    assert len(await session.turns()) == len(model.requests) == 2


async def test_a_chained_request_that_takes_over_from_its_twin_keeps_its_place(
    own_gateway, upstream, monkeypatch
):
    gate, has_read, may_go_on, has_joined = Event(), asyncio.Event(), asyncio.Event(), asyncio.Event()
    cut = Reply("It is cold.", gate=gate, cut_after=1, cut_cleanly=False)
    session = SessionClient(await own_gateway())
    model = upstream.model("Hello.", "It is warm.", "Good day.", cut, "It is cold.")
    in_thread, is_open = submission.in_thread, gateway_turn.is_open
    say, key = partial(chained, session, model), {"Idempotency-Key": "k"}

    async def late_in_thread(*arguments):
        if not has_read.is_set():
            has_read.set()
            await may_go_on.wait()
        return await in_thread(*arguments)

    async def watched_is_open(*arguments):
        has_joined.set()
        return await is_open(*arguments)

    await say("And Rome?", await say("Hi"))  # its thread holds the head
    opening = await say("Good day")
    monkeypatch.setattr(submission, "in_thread", late_in_thread)
    monkeypatch.setattr(gateway_turn, "is_open", watched_is_open)
    late = asyncio.create_task(say("And Oslo?", opening, key))
    await has_read.wait()
    twin = asyncio.create_task(say("And Oslo?", opening, key, stream=True))
    await was_called(model, 4)
    may_go_on.set()
    await has_joined.wait()
    gate.set()
    await twin
    assert ok(await late)
    turn = await turn_of(session, late.result())
    assert (turn["parent_id"], len(model.requests)) == (opening.headers["X-Turn-Id"], 5)


@pytest.mark.parametrize(
    ("method", "path", "remembered"),
    [("DELETE", "/turns/{}", ["Hi", "Hello."]), ("POST", "/forget", []), ("DELETE", "", [])],
)
async def test_a_chained_request_is_answered_if_its_parent_goes_just_after_it_was_looked_up(
    own_gateway, upstream, monkeypatch, method, path, remembered
):
    session, model = SessionClient(await own_gateway()), upstream.model("Hello.", "Noted.", "I have none.")
    parent = await chained(session, model, "My PIN is 4711.", await chained(session, model, "Hi"))
    before_it_opens(monkeypatch, partial(session.request, method, path.format(parent.headers["X-Turn-Id"])))
    ok(await chained(session, model, "What is my PIN?", parent))
    assert "previous_response_id" not in model.requests[-1]
    assert [Message(item).text for item in model.requests[-1]["input"]] == [*remembered, "What is my PIN?"]


async def test_a_chained_request_that_is_overtaken_by_a_purge_goes_with_it(
    own_gateway, upstream, monkeypatch
):
    session, model = SessionClient(await own_gateway()), upstream.model("Hello.")
    parent = await chained(session, model, "Hi")
    before_it_opens(monkeypatch, partial(session.request, "DELETE", params={"purge": "true"}))
    refused = await chained(session, model, "And Rome?", parent)
    assert (refused.json()["error"]["code"], len(model.requests)) == ("turn_erased", 1)


@pytest.mark.parametrize("is_taken", [True, False])
@pytest.mark.parametrize(("method", "path"), [("POST", "/forget"), ("DELETE", "")])
async def test_a_retry_leaves_its_empty_thread_only_to_an_agent_that_has_taken_it(
    gateway_http, upstream, method, path, is_taken
):
    session, model = SessionClient(gateway_http), upstream.model("Hello.", "Good day.", Failure(), "A.", "B.")
    say, key = partial(chained, session, model), {"Idempotency-Key": "rome"}
    for history in ([user("Hi")], [user("Morning")]):
        ok(await say(history))
    ok(await session.request(method, path))
    rome = [user("Morning"), assistant("Good day."), user("And Rome?")]
    assert (await say(rome, headers=key)).is_error
    [failed] = await session.turns(branch="all")
    others = [[user("Morning"), assistant("Good day."), user("And Oslo?")]] * is_taken
    answers = [*[await say(history) for history in others], await say(rome, headers=key)]
    turns = [await turn_of(session, answer) for answer in answers]
    assert (turns[0]["thread_id"], turns[-1]["id"]) == (failed["thread_id"], failed["id"])
    for turn in turns:
        assert [each["id"] for each in await session.turns(thread=turn["thread_id"])] == [turn["id"]]


@pytest.mark.parametrize("how", ["forget", "erase a turn"])
async def test_a_chain_whose_turn_is_gone_stays_out_of_other_threads(gateway_http, upstream, how):
    session, model = SessionClient(gateway_http), upstream.model(lambda _: f"Reply {len(model.requests)}.")
    say = partial(chained, session, model)
    second = await say("My PIN is 4711.", await say("I am Ann."))
    turn_path = f"/turns/{second.headers['X-Turn-Id']}"
    ok(await (session.post("/forget") if how == "forget" else session.request("DELETE", turn_path)))
    await say("And a subtitle.", await say("Write a title."))
    ok(await say("Who am I?", second))
    seen = json.dumps(model.requests[-1])
    assert ("title" in seen, "4711" in seen, "I am Ann." in seen) == (False, False, how != "forget")
