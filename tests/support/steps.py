"""What these tests do to a session again and again."""

import base64
import json

from redis.asyncio import Redis

from app.retention.cleanup import Retention, archive_session, erase_expired_forgets
from app.storage.history import unpack_block
from tests.support.sessions import ok


def picture(content):
    url = "data:image/png;base64," + base64.b64encode(content.encode()).decode()
    return {"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}


def ids(turns):
    return [turn["id"] for turn in turns]


async def chat(session, count, start=1, **body):
    return [await session.record(f"q{n}", f"a{n}", **body) for n in range(start, start + count)]


async def said(session):
    return [message["content"] for message in await session.messages()]


async def erase(session, key=None):
    return ok(await session.request("DELETE", key=key))


async def delete(session, turn):
    return await session.request("DELETE", f"/turns/{turn['id']}")


async def export(session):
    response = await session.get("/export")
    assert response.status_code == 200, response.text
    return response.content


async def upload(session, content, key=None):
    if isinstance(content, list):
        content = "\n".join(map(json.dumps, content))
    headers = {"Idempotency-Key": key} if key else {}
    return await session.http.post(session.path + "/import", content=content, headers=headers)


async def conversation_id(services, session):
    return (await services.history.session(session.ref)).id


async def archive(services, session):
    """Only this session, since other tests share the database."""
    batches = archive_session(
        services.database, await conversation_id(services, session), Retention(0, 30), dry_run=False
    )
    return [batch async for batch in batches]


async def end_undo_window(services, session):
    await services.database.execute(
        "UPDATE forgets SET erase_at = now() WHERE conversation_id = $1",
        await conversation_id(services, session),
    )


async def expire_forgets(services, session):
    await end_undo_window(services, session)
    await erase_expired_forgets(services.database, await conversation_id(services, session))


async def tables_holding(sql, secret):
    """Searches every column of every table, as text, as bytes, and inside archive blocks."""
    found = set()
    for (table,) in await sql.fetch("SELECT tablename FROM pg_tables WHERE schemaname = 'public'"):
        holds = f"SELECT EXISTS (SELECT FROM {table} t WHERE t::text LIKE ANY($1))"
        if await sql.fetchval(holds, [f"%{secret}%", f"%{secret.encode().hex()}%"]):
            found.add(table)
    for (block,) in await sql.fetch("SELECT data FROM archive_blocks"):
        if any(secret.encode() in body for body in unpack_block(block).values()):
            found.add("archive_blocks")
    return found


async def redis_content(url):
    async with Redis.from_url(url) as redis:
        content = []
        async for name in redis.scan_iter():
            readers = {b"string": redis.get, b"set": redis.smembers, b"hash": redis.hgetall}
            kind = await redis.type(name)
            if kind in (b"list", b"zset"):
                content += [name, await (redis.lrange if kind == b"list" else redis.zrange)(name, 0, -1)]
            elif kind in readers:
                content += [name, await readers[kind](name)]
        return repr(content)
