import asyncio
import json
from contextlib import AsyncExitStack

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.errors import InvalidRequest
from app.messages import codec
from app.settings import Settings
from app.web.body_limit import BodyLimit, ValueCounter
from app.web.errors import TooManyLargeBodies, UploadStalled
from tests.support.sessions import SessionClient, eventually, ok, problem

MEGABYTE = b" " * 1024 * 1024
CHUNKED = {"type": "http", "path": "/", "headers": [(b"transfer-encoding", b"chunked")]}


async def parts(part, count, taken=None):
    for _ in range(count):
        if taken is not None:
            taken.append(part)
        yield part


@pytest.mark.parametrize("is_chunked", [False, True])
async def test_a_real_server_answers_a_body_over_32_mb_with_413(session, is_chunked):
    body = parts(MEGABYTE, 33) if is_chunked else MEGABYTE * 33
    response = await session.http.post(f"{session.path}/context", content=body)
    assert "ANTIECHO_MAX_BODY_BYTES" in problem(response, 413, "payload_too_large")["detail"]


@pytest.mark.parametrize(("headers", "parts_read"), [({}, 3), ({"Content-Length": "100000"}, 0)])
async def test_an_oversized_body_is_not_read_on(make_site, headers, parts_read):
    client, taken = make_site(max_body_bytes=2000).client(**headers), []
    response = await client.post("/api/sessions/s/context", content=parts(b" " * 1000, 100, taken))
    problem(response, 413, "payload_too_large")
    assert len(taken) == parts_read


async def test_a_body_of_exactly_the_limit_passes(make_site):
    client = make_site(max_body_bytes=2000).client()
    ok(await client.post("/api/sessions/s/context", content=parts(b"{}".ljust(2000), 1)))


async def test_an_import_has_its_own_limit(make_site):
    session = SessionClient(make_site(max_body_bytes=1024, max_import_bytes=4096).client())
    line = b'{"role": "user", "content": "%s"}\n' % (b"word " * 200)
    refused = await session.http.post(f"{session.path}/import", content=parts(line, 5))
    assert "ANTIECHO_MAX_IMPORT_BYTES" in problem(refused, 413, "payload_too_large")["detail"]
    assert (await session.http.post(f"{session.path}/import", content=parts(line, 3))).is_success
    assert len(await session.messages()) == 3


async def test_millions_of_values_are_refused_but_not_a_text_that_looks_like_them(session):
    values = [[]] * 600_000
    refused = await session.submit(input="Hi.", output="Hello.", metadata={"values": values})
    assert "JSON values" in problem(refused, 413, "payload_too_large")["detail"]
    await session.record("Hi.", "Hello.", metadata={"text": json.dumps({"values": values})})


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.text('\\",[{a'), min_size=1), st.integers(1, 5))
def test_values_are_counted_wherever_the_body_is_cut(texts, part_size):
    body, counter = json.dumps(texts).encode(), ValueCounter()
    for start in range(0, len(body), part_size):
        counter.feed(body[start : start + part_size])
    assert counter.count == len(texts)


async def test_large_bodies_share_a_budget_and_give_it_back():
    release = asyncio.Event()

    async def hold_the_body(_scope, receive, _send):
        await receive()
        await release.wait()

    async def receive():
        return {"type": "http.request", "body": MEGABYTE * 2}

    limit = BodyLimit(hold_the_body, Settings(max_body_bytes=2 * len(MEGABYTE), _env_file=None))
    holders = [asyncio.create_task(limit(CHUNKED, receive, None)) for _ in range(16)]
    await asyncio.sleep(0)
    with pytest.raises(TooManyLargeBodies):
        await limit(CHUNKED, receive, None)
    release.set()
    await asyncio.gather(*holders)
    await limit(CHUNKED, receive, None)


async def test_an_upload_that_stalls_is_given_up():
    limit = BodyLimit(lambda _scope, receive, _send: receive(), Settings(_env_file=None), stall_seconds=0.01)
    with pytest.raises(UploadStalled):
        await limit(CHUNKED, asyncio.Event().wait, None)


@pytest.mark.parametrize("depth", [101, 1_000_000])
async def test_deep_nesting_is_refused(session, depth):
    response = await session.http.post(f"{session.path}/context", content="[" * depth + "]" * depth)
    assert "100 levels" in problem(response, 422, "invalid_request")["detail"]


@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ('{"a":', "}")])
@pytest.mark.parametrize("innermost", ["0", '"text"', "[]", "{}"])
def test_a_hundred_levels_pass_and_one_more_does_not(opening, closing, innermost):
    around = 100 - (innermost in ("[]", "{}"))
    deepest = opening * around + innermost + closing * around + " "
    assert codec.parse(deepest) == json.loads(deepest)
    with pytest.raises(InvalidRequest, match="100 levels"):
        codec.parse(opening + deepest + closing)


async def test_too_many_messages_are_refused(make_site):
    session = SessionClient(make_site(max_messages_per_turn=3).client())
    response = await session.submit(input=[{"role": "user", "content": "Hi."}] * 3, output="Hello.")
    assert "ANTIECHO_MAX_MESSAGES_PER_TURN" in problem(response, 422, "invalid_request")["detail"]


async def test_a_flooded_session_refuses_more_waiters_and_leaves_the_pool_to_others(make_site):
    client = make_site(max_waiters_per_session=6, pool_size=2).client()
    flooded = SessionClient(client)
    turn = await flooded.open("First.")
    waiters = [asyncio.create_task(flooded.record(f"Next {n}.", f"Reply {n}.")) for n in range(6)]

    async def line_is_full():
        return len((await flooded.state())["waiting"]) == 6

    await eventually(line_is_full)
    problem(await flooded.submit(input="One too many.", wait_seconds=300), 409, "session_busy")
    await SessionClient(client).record("Elsewhere.", "Served.")
    ok(await flooded.complete(turn, "Done."))
    await asyncio.gather(*waiters)


async def test_a_full_pool_is_a_503_with_retry_after(make_site):
    site = make_site(pool_size=2)
    async with AsyncExitStack() as held:
        for _ in range(2):
            await held.enter_async_context(site.database.connection())
        site.app.state.services.settings.pool_wait_seconds = 0.05
        response = await site.client().get("/api/sessions")
    assert "ANTIECHO_POOL_SIZE" in problem(response, 503, "storage_unavailable")["detail"]
    assert response.headers["retry-after"] == "1"


async def test_the_rate_is_per_tenant_and_shared_by_all_processes(make_site):
    first, second = make_site(rate_limit_per_minute=4), make_site(rate_limit_per_minute=4)
    clients = [await site.tenant("rate-limited") for site in (first, second)]
    for client in clients * 2:
        ok(await client.get("/api/sessions"))
    refused = await clients[0].get("/api/sessions")
    problem(refused, 429, "rate_limited")
    assert 1 <= int(refused.headers["retry-after"]) <= 60
    ok(await clients[0].get("/healthz"))
    ok(await (await first.tenant()).get("/api/sessions"))


async def test_without_redis_each_process_keeps_the_rate_itself(make_site):
    client = make_site(rate_limit_per_minute=2, redis_url="unix:///nonexistent/redis.sock").client()
    assert [(await client.get("/api/sessions")).status_code for _ in range(3)] == [200, 200, 429]
    assert "antiecho_degraded 1.0" in (await client.get("/metrics")).text
