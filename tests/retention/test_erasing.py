import asyncio
import threading
from uuid import uuid4

import pytest

from tests.support.sessions import eventually, ok, problem
from tests.support.steps import (
    archive,
    chat,
    conversation_id,
    delete,
    erase,
    expire_forgets,
    picture,
    redis_content,
    said,
    tables_holding,
)
from tests.support.upstream import Reply


@pytest.fixture
def secret():
    return f"Secret{uuid4().hex}"


def picture_of(secret):
    return {"role": "user", "content": [{"type": "image_url", "image_url": {"url": f"data:,{secret}"}}]}


async def test_a_secret_is_nowhere_after_an_erase(session, secret, services, sql, env, upstream, processes):
    gate = threading.Event()
    model = upstream.model(Reply(f"The user's password is {secret}.", gate=gate))
    turn = {"input": [picture_of(secret), {"role": "user", "content": secret}], "output": f"Noted: {secret}"}
    await session.record(**turn, key=secret, metadata={"note": secret})
    await chat(session, 8)
    await session.caught_up()
    await archive(services, session)
    await session.record(f"Again, {secret}", f"Yes, {secret}")
    ok(await session.post("/pop", key="pop"))
    opened = await session.open(f"Say {secret}")
    holders = {"archive_blocks", "conversation_turns", "idempotency_keys", "images"}
    assert await tables_holding(sql, secret) >= holders

    await session.set_policy(summary_model=model.name)
    ok(await session.post("/summarize"), 202)
    await eventually(lambda: asyncio.sleep(0, any(secret in str(request) for request in model.requests)))
    erased, raced = await asyncio.gather(erase(session), session.submit(secret, **turn))
    gate.set()

    assert erased["success"] and raced.status_code in (201, 410)
    problem(await session.complete(opened, secret), 410, "turn_erased")
    problem(await session.submit(secret, **turn), 410, "turn_erased")
    problem(await session.post("/pop", key="pop"), 410, "turn_erased")
    assert (await session.caught_up())["summary"] is None
    assert await tables_holding(sql, secret) == set()
    assert secret not in await redis_content(env["ANTIECHO_REDIS_URL"])
    assert not any(secret in process.log() for process in processes)
    derived = "SELECT count(*) FROM indexed_turns WHERE conversation_id = $1"
    assert await sql.fetchval(derived, await conversation_id(services, session)) == 0


async def test_the_id_goes_on_working(session):
    await session.set_policy(max_images=2)
    await chat(session, 2, cost_cents=1)
    ok(await session.post("/forget", keep_last=1))
    erased = await erase(session, key="erase")
    state = await session.state()
    assert (state["turn_count"], state["head_id"], state["policy"]["max_images"]) == (0, None, 2)
    assert not any(state["totals"].values())
    problem(await session.post("/forget/undo"), 410, "turn_erased")

    assert (await session.record("new", "start"))["turn_number"] == 3
    assert await erase(session, key="erase") == erased
    assert await said(session) == ["new", "start"]


@pytest.mark.parametrize("how", ["delete", "pop", "expiry", "no window"])
async def test_one_turn_leaves_the_archive_and_the_summaries(session, secret, services, sql, how):
    await session.set_policy(forget_undo_seconds=0 if how == "no window" else 60, keep_recent_messages=0)
    kept = [picture("shared"), {"role": "assistant", "content": "A cat."}]
    if how == "pop":
        await session.record(*kept)
    doomed = await session.record([picture("shared"), picture_of(secret)], f"The password is {secret}.")
    if how != "pop":
        await session.record(*kept)
    ok(await session.post("/summarize"), 202)
    await session.caught_up()
    await archive(services, session)
    assert await tables_holding(sql, secret) == {"archive_blocks", "images", "summaries"}

    if how == "delete":
        ok(await delete(session, doomed))
    elif how == "pop":
        for _ in range(3):
            ok(await session.post("/pop"))
    else:
        ok(await session.post("/forget", keep_last=1))
        if how == "expiry":
            await expire_forgets(services, session)
    assert await tables_holding(sql, secret) == set()
    assert await session.messages() == kept
