"""Real Celery workers, and what makes up for a lost message or a lost worker."""

import asyncio

import pytest

from app.jobs.broker import _broker_url
from app.storage.repositories import jobs as queue
from app.storage.repositories.jobs import JobKind
from tests.support.proxy import Proxy
from tests.support.sessions import eventually
from workers.handlers import handlers_for


def test_every_kind_of_job_has_a_handler_but_webhooks_without_an_address(services):
    assert set(handlers_for(services)) == set(JobKind) - {JobKind.WEBHOOK}


async def test_the_sweep_finds_a_job_whose_nudge_was_lost(worker, session, sql):
    await session.record("Where is my parcel?", "In Lisbon.")
    await session.caught_up()
    target = await sql.fetchval("SELECT id FROM conversations WHERE session_id = $1", session.id)
    await queue.enqueue(sql, target, JobKind.INDEX)
    assert (await session.caught_up())["parked_jobs"] == 0


@pytest.fixture
async def proxy(servers):
    async with Proxy.before_redis(servers.redis.url) as proxy:
        yield proxy


async def test_jobs_are_done_after_a_kill_and_after_redis_falls_silent(
    servers, idle_database_url, database, proxy
):
    async def is_held_up():
        return await database.fetchval(
            "SELECT count(*) FROM pg_locks WHERE relation = 'memory_states'::regclass AND NOT granted"
        )

    async def is_done():
        return await database.fetchval("SELECT count(*) = 0 FROM jobs WHERE kind = 'summarize'")

    own_queue = f"{proxy.url}/7"
    env = servers.env(
        idle_database_url,
        ANTIECHO_REDIS_URL=own_queue,
        ANTIECHO_SWEEP_SECONDS="0.2",
        ANTIECHO_JOB_LEASE_SECONDS="1",
    )
    target = await database.fetchval(
        "INSERT INTO conversations (tenant, session_id) VALUES ('t', 's') RETURNING id"
    )
    beat, worker = servers.beat(env), servers.worker(env)
    try:
        async with database.transaction() as holder:
            await holder.execute("SET LOCAL idle_in_transaction_session_timeout = 0")  # a start may be slow
            await holder.execute("LOCK memory_states")  # so that the worker is in the job when it dies
            await queue.enqueue(database, target, JobKind.SUMMARIZE)
            await eventually(is_held_up)
            worker.kill()
        assert await database.fetchval("SELECT claims FROM jobs WHERE kind = 'summarize'") >= 1
        worker.start()
        await eventually(is_done)
        proxy.swallow(new_ones=False)
        await asyncio.sleep(0.5)  # for the sweeps that the worker has taken already
        await queue.enqueue(database, target, JobKind.SUMMARIZE)
        await eventually(is_done, 22)  # Celery's defaults take 26 s at best
    finally:
        worker.kill()
        beat.kill()


@pytest.mark.parametrize(
    ("redis_url", "broker_url"),
    [
        ("redis://:secret@redis:6379/2", "redis://:secret@redis:6379/2"),
        ("unix:///run/redis.sock?db=3", "redis+socket:///run/redis.sock?virtual_host=3"),
        ("rediss://redis/0", "rediss://redis/0?ssl_cert_reqs=required"),
    ],
)
def test_a_redis_url_is_spelled_as_celery_needs(redis_url, broker_url):
    assert _broker_url(redis_url) == broker_url
