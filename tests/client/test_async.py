import asyncio
from uuid import uuid4

import anyio
import pytest

from tests.support.sessions import eventually


@pytest.fixture
def chat(async_client):
    return async_client.session(uuid4().hex)


async def test_simultaneous_deliveries_ask_the_model_once(chat):
    prompts = []

    async def deliver():
        async with chat.turn("Hello", key="k") as turn:
            if not turn.done:
                prompts.append(turn.messages)
                await turn.complete("Hi.")
        return turn.text

    assert await asyncio.gather(*(deliver() for _ in range(8))) == ["Hi."] * 8
    assert len(prompts) == 1
    assert (await chat.info())["turn_count"] == 1


async def test_the_lease_is_renewed(chat):
    async with chat.turn("Think hard.", lease_seconds=0.3) as turn:

        async def is_renewed():
            return (await chat.get_turn(turn.id))["lease_expires_at"] > turn.info["lease_expires_at"]

        assert await eventually(is_renewed)
        await turn.complete("Done.")


async def test_a_cancelled_block_fails_its_turn(chat):
    # A web framework's cancel scope cancels every wait inside it, the cleanup's too.
    with anyio.CancelScope() as scope:
        async with chat.turn("Hello") as turn:
            scope.cancel()
            await asyncio.sleep(60)

    async def fail_reason():
        return (await chat.get_turn(turn.id))["fail_reason"]

    assert await eventually(fail_reason, 20) == "CancelledError"
