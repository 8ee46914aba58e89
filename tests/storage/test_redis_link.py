import asyncio
from uuid import uuid4

import pytest
from redis.asyncio import Redis

from app.settings import Settings
from app.storage.redis_link import UNREACHABLE, RedisLink
from tests.support.proxy import Proxy
from tests.support.sessions import eventually


@pytest.fixture
async def link(servers):
    link = RedisLink(Settings(redis_url=servers.redis.url, _env_file=None))
    yield link
    await link.close()


async def test_each_of_many_commands_gets_its_own_answer(link):
    answers = await asyncio.gather(*(link.ask("ECHO", number) for number in range(120)))
    assert list(map(int, answers)) == list(range(120))


async def test_a_caller_that_leaves_shifts_no_answer(link):
    assert await link.ask("ECHO", "first") == b"first"
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(link.ask("BLPOP", "never filled", 60), 0.02)
    assert await link.ask("ECHO", "last") == b"last"


async def test_closing_sends_what_nobody_waits_for(link, servers):
    name = uuid4().hex
    link.tell("SET", name, "sent")
    await link.close()
    async with Redis.from_url(servers.redis.url) as redis:
        assert await redis.get(name) == b"sent"


async def test_a_connection_that_redis_closed_is_replaced_at_once(link, servers):
    async with Redis.from_url(servers.redis.url) as redis:
        assert await redis.client_kill_filter(_id=await link.ask("CLIENT", "ID")) == 1
    assert await link.ask("ECHO", "back") == b"back"
    assert not link.is_resting


@pytest.mark.parametrize("failing", [("NO_SUCH_COMMAND",), ("BLPOP", "never filled", 60)])
async def test_after_an_error_or_a_hang_no_answer_goes_to_the_wrong_command(link, failing):
    assert await link.ask(*failing) is UNREACHABLE
    assert link.is_resting
    assert await link.ask("ECHO", "later") == b"later"
    assert not link.is_resting


async def test_a_command_that_waits_behind_a_hang_is_still_sent(link):
    """Or a lock whose release waited there would stay until its TTL."""
    hanging = asyncio.create_task(link.ask("BLPOP", "never filled", 60))
    await asyncio.sleep(0)
    assert await link.ask("ECHO", "behind") == b"behind"
    assert await hanging is UNREACHABLE


async def test_a_handshake_may_take_longer_than_a_caller_waits(servers):
    async with Proxy.before_redis(servers.redis.url) as proxy:
        proxy.connect_delay = 0.7
        link = RedisLink(Settings(redis_url=proxy.url, _env_file=None))
        assert not await link.is_reachable()
        await asyncio.sleep(1)
        await eventually(link.is_reachable, 30)
        await link.close()
