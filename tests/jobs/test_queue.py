import asyncio

from app.storage.repositories import jobs as queue
from app.storage.repositories.jobs import JobKind, backlog_by_kind


async def test_more_work_on_one_target_is_one_job(database):
    for _ in range(3):
        await queue.enqueue(database, 1, JobKind.INDEX)
    (job,) = await queue.claim(database, 10, 60)
    await queue.finish(database, job)
    assert await database.fetchval("SELECT count(*) FROM jobs") == 0


async def test_racing_workers_never_claim_the_same_job(database):
    for target in range(40):
        await queue.enqueue(database, target, JobKind.INDEX)
    batches = await asyncio.gather(*(queue.claim(database, 4, 60) for _ in range(15)))
    assert sorted(job.target for batch in batches for job in batch) == list(range(40))


async def test_work_that_arrives_during_a_run_is_not_finished_with_it(database):
    await queue.enqueue(database, 1, JobKind.INDEX)
    (job,) = await queue.claim(database, 1, 60)
    await queue.enqueue(database, 1, JobKind.INDEX)
    assert await queue.claim(database, 1, 60) == []
    await queue.finish(database, job)
    (again,) = await queue.claim(database, 1, 60)
    assert (again.id, again.attempts) == (job.id, 1)


async def test_a_worker_that_lost_its_claim_cannot_disturb_the_next(database):
    await queue.enqueue(database, 1, JobKind.INDEX)
    (stale,) = await queue.claim(database, 1, 0)
    await queue.claim(database, 1, 60)
    await queue.postpone(database, stale, 0)
    await queue.fail(database, stale, "late", max_attempts=1)
    assert await queue.claim(database, 1, 60) == []
    assert (await backlog_by_kind(database))["index"].parked == 0


async def test_the_lag_counts_work_that_is_under_way_but_not_what_is_parked(database):
    await queue.enqueue(database, 1, JobKind.INDEX, JobKind.SUMMARIZE)
    await database.execute("UPDATE jobs SET created_at = now() - interval '1 h'")
    assert len(await queue.claim(database, 2, 30)) == 2
    await database.execute("UPDATE jobs SET parked_at = now() WHERE kind = 'summarize'")
    backlogs = await backlog_by_kind(database)
    assert backlogs["index"].lag_seconds >= 3600
    assert backlogs["summarize"] == (0, 1, 0)
