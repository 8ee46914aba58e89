"""A job that outlives a crash of Postgres goes on, so what it has committed must outlive it too."""

import asyncio

from app.memory.recall.indexer import Indexer
from app.services import Services
from app.settings import Settings
from app.storage.migrate import migrate
from app.storage.repositories.jobs import Job, JobKind
from tests.support.chats import Chat
from tests.support.servers import Servers, run_sql


async def test_a_turn_is_indexed_though_postgres_is_killed_before_the_job_ends(unattended, monkeypatch):
    index_below = Indexer._index_below

    async def index_and_crash(*arguments):
        await index_below(*arguments)
        await asyncio.to_thread(servers.postgres.kill)
        await asyncio.to_thread(servers.postgres.start)

    with Servers() as servers:
        url = servers.create_database()
        await asyncio.to_thread(migrate, url)
        run_sql(url, "ALTER SYSTEM SET wal_writer_delay = '10s'")
        run_sql(url, "SELECT pg_reload_conf()")
        services = Services(Settings(database_url=url, redis_url=servers.redis.url, _env_file=None))
        try:
            chat = Chat(services)
            turn = await chat.record("Where is the key?", "Under the mat.")
            monkeypatch.setattr(Indexer, "_index_below", index_and_crash)
            branch = await chat.branch()
            job = Job(0, JobKind.INDEX, branch.conversation_id, 1, 1, 1)
            await Indexer(services.history, unattended.embeddings).run(job)
            assert await services.database.fetchval("SELECT turn_id FROM indexed_turns") == turn.id
        finally:
            await services.close()
