import asyncio

import pytest
from redis.asyncio import Redis

from app.messages.model import Message
from app.services import Services
from app.turns import commit as writer
from app.turns.lock import lock_name
from app.turns.schemas import TurnRequest
from tests.support.sessions import ok

REPLY = "Your order left the warehouse this morning and should arrive on Friday."


def assert_one_chain(turns, length):
    assert [turn["turn_number"] for turn in turns] == list(range(1, length + 1))
    assert [turn["parent_id"] for turn in turns] == [None] + [turn["id"] for turn in turns[:-1]]


async def test_forty_racing_copies_store_one_turn(session, second_http):
    clients = [session, session.via(second_http)] * 20
    responses = await asyncio.gather(
        *(client.submit("k", input="Where is it?", output=REPLY, on_echo="reject") for client in clients)
    )

    (turn,) = await session.turns(branch="all")
    assert [ok(response, 201) for response in responses] == [turn] * 40
    assert sum("idempotent-replayed" not in response.headers for response in responses) == 1


async def test_a_hundred_writers_make_one_chain(session, second_http):
    clients = [session, session.via(second_http)] * 50
    await asyncio.gather(*(client.record(f"q{n}", f"a{n}") for n, client in enumerate(clients)))

    turns = await session.turns()
    assert_one_chain(turns, 100)
    assert {turn["input"][0]["content"] for turn in turns} == {f"q{n}" for n in range(100)}


async def test_writers_that_open_and_complete_make_one_chain(session, second_http):
    async def talk(client, number):
        ok(await client.complete(await client.open(f"q{number}", wait_seconds=120), f"a{number}"))

    await asyncio.gather(
        *(talk(client, n) for n, client in enumerate([session, session.via(second_http)] * 10))
    )
    assert_one_chain(await session.turns(), 20)


@pytest.mark.parametrize("thread", [None, "side"])
@pytest.mark.parametrize("user_id", [None, "ada"])
@pytest.mark.parametrize("output", [None, REPLY])
async def test_a_first_turn_in_one_statement_leaves_what_the_steps_leave(
    session, services, sql, monkeypatch, thread, user_id, output
):
    async def left_by_first_turn(ref):
        request = TurnRequest(input="Where is it?", thread=thread, user_id=user_id, cost_cents=2.0)
        request.output = output and [Message.of("assistant", output)]
        row = (await services.recorder.submit(ref, "k", request)).row
        return await sql.fetchrow(
            """
            SELECT (to_jsonb(c) - '{id,session_id,id_digest,head_thread_id,created_at,last_turn_at}'::text[]),
                head_thread_id = th.id, last_turn_at = $3, th.name, th.version, th.head_id = $2
            FROM conversations c JOIN threads th ON th.conversation_id = c.id WHERE session_id = $1
            """,
            ref.session_id,
            row.id,
            row.created_at,
        )

    at_once = await left_by_first_turn(session.ref)
    monkeypatch.setattr(writer.Change, "is_one_statement", False)
    assert at_once is not None
    assert tuple(at_once) == tuple(
        await left_by_first_turn(session.ref._replace(session_id=session.id + "2"))
    )


async def test_of_racing_equal_replies_only_the_first_is_no_echo(session, second_http):
    clients = [session, session.via(second_http)] * 4
    await asyncio.gather(*(client.record(f"Question {n}", REPLY) for n, client in enumerate(clients)))
    assert [turn["echo"]["is_echo"] for turn in await session.turns()] == [False] + [True] * 7


async def test_a_holder_that_outlives_its_lock_cannot_overwrite_its_successor(
    session, services, servers, monkeypatch
):
    await session.record("first", "a")
    store, stalled, resume = writer.store, asyncio.Event(), asyncio.Event()

    async def stall_then_store(*arguments):
        stalled.set()
        await resume.wait()
        return await store(*arguments)

    monkeypatch.setattr(writer, "store", stall_then_store)
    slow = asyncio.create_task(
        services.recorder.submit(session.ref, "k", TurnRequest(input="slow", output="b"))
    )
    await stalled.wait()
    async with Redis.from_url(servers.redis.url) as redis:
        assert await redis.pexpire(lock_name(session.ref), 1)
        await session.record("successor", "c")
        await redis.set(lock_name(session.ref), "another holder", px=60_000)
        resume.set()
        await slow
        assert await redis.get(lock_name(session.ref)) == b"another holder"

    turns = await session.turns()
    assert_one_chain(turns, 3)
    assert [turn["input"][0]["content"] for turn in turns] == ["first", "successor", "slow"]


async def test_postgres_alone_keeps_the_chain_when_redis_is_down(session, services, tmp_path):
    settings = services.settings.model_copy(update={"redis_url": f"unix://{tmp_path}/nobody.sock"})
    processes = [Services(settings) for _ in range(3)]
    try:
        await asyncio.gather(
            *(
                process.recorder.submit(session.ref, f"k{n}", TurnRequest(input=f"q{n}", output=f"a{n}"))
                for n in range(10)
                for process in processes
            )
        )
    finally:
        for process in processes:
            await process.close()
    assert_one_chain(await session.turns(branch="all"), 10)
